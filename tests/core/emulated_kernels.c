// In the place of kernels/kernels.c: the kernels for AVX-512 through SIMDe, so that any x86 CPU can test them.
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// Debian 12's SIMDe gives this name the wrong arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

#include "kernels/kernels.h"

#define LANES 4
#define KERNELS EMULATED_KERNELS
#define KERNELS_NAME "emulated avx512"
#include "kernels/vector_kernels.h"

int usable_kernels(const Kernels *sets[MOST_KERNEL_SETS]) {
    sets[0] = &EMULATED_KERNELS;
    sets[1] = &SCALAR_KERNELS;
    return 2;
}
