/* The choice among the kernels of pairs.h. */
#include <string.h>

#include "pairs.h"

extern const emu_pair_kernels emu_pairs_avx512, emu_pairs_avx512_bf16, emu_pairs_avx2;

const emu_pair_kernels *emu_pair_kernels_for(const char *isa) {
#ifdef __x86_64__
    /* On Intel's CPUs, a bf16 dot product is no faster than its two FMAs. */
    const int has_fast_dot = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
    if (has_fast_dot && !strcmp(isa, "avx512_vnni")) return &emu_pairs_avx512_bf16;
    if (strstr(isa, "avx512")) return &emu_pairs_avx512;
    if (strstr(isa, "avx2")) return &emu_pairs_avx2;
#endif
    return NULL;
}
