// The kernels for AVX-512. Only this file may use it, and only after the CPU has been asked.
#include "kernels/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,bmi2"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,bmi2")
#endif

#define LANES 4
#define KERNELS WIDEST_KERNELS
#define KERNELS_NAME "avx512"
#include "kernels/vector_kernels.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
