// The kernels for AVX2. Only this file may use it, and only after the CPU has been asked.
#include "kernels/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,bmi2"))), apply_to = function)
#else
#pragma GCC target("avx2,bmi2")
#endif

#define LANES 2
#define KERNELS WIDE_KERNELS
#define KERNELS_NAME "avx2"
#include "kernels/vector_kernels.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
