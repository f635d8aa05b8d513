#include "kernels/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <stdatomic.h>

enum { UNKNOWN, PLAIN, SSSE3, AVX2, AVX512 };

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// __builtin_cpu_supports would need the compiler's runtime, which finds nothing in a DLL on Windows.
static int ask_the_cpu(void) {
    unsigned a, b, c, d, saved_registers;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_SSSE3))
        return PLAIN;
    if (!(c & bit_OSXSAVE) || !__get_cpuid_count(7, 0, &a, &b, &c, &d))
        return SSSE3;
    __asm__("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
    if (!has_all(saved_registers, 0x06) || !has_all(b, bit_AVX2 | bit_BMI2))
        return SSSE3;
    // The CPUs from before VBMI2 lower their clock for such vectors, which would slow the training loop too.
    bool has_avx512 = has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) && (c & bit_AVX512VBMI2);
    return has_avx512 && has_all(saved_registers, 0xe6) ? AVX512 : AVX2;
}
#endif

int usable_kernels(const Kernels *sets[MOST_KERNEL_SETS]) {
    int count = 0;
#if defined(__x86_64__)
    static atomic_int level; // since asking is slow in a virtual machine
    if (level == UNKNOWN)
        level = ask_the_cpu();
    if (level >= AVX512)
        sets[count++] = &WIDEST_KERNELS;
    if (level >= AVX2)
        sets[count++] = &WIDE_KERNELS;
    if (level >= SSSE3)
        sets[count++] = &NARROW_KERNELS;
#elif defined(__aarch64__)
    sets[count++] = &NARROW_KERNELS;
#endif
    sets[count++] = &SCALAR_KERNELS;
    return count;
}
