// The kernels for vectors of 16 bytes: NEON on Arm, and SSSE3 on an x86 CPU that lacks AVX2.
#include "kernels/kernels.h"

#define LANES 1
#define KERNELS NARROW_KERNELS

#if defined(__aarch64__)
#include <arm_neon.h>

#define KERNELS_NAME "neon"
#include "kernels/vector_kernels.h"

#elif defined(__x86_64__)
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("ssse3"))), apply_to = function)
#else
#pragma GCC target("ssse3")
#endif

#define KERNELS_NAME "ssse3"
#include "kernels/vector_kernels.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
