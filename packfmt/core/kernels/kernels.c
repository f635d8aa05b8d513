#include "kernels/kernels.h"

int usable_kernels(const Kernels *sets[MOST_KERNEL_SETS]) {
    int count = 0;
#if defined(__x86_64__)
    // The CPUs from before VBMI2 lower their clock for such vectors, which would slow the training loop too.
    if (__builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("bmi2"))
        sets[count++] = &WIDEST_KERNELS;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
        sets[count++] = &WIDE_KERNELS;
    if (__builtin_cpu_supports("ssse3"))
        sets[count++] = &NARROW_KERNELS;
#elif defined(__aarch64__)
    sets[count++] = &NARROW_KERNELS;
#endif
    sets[count++] = &SCALAR_KERNELS;
    return count;
}
