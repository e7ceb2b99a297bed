/* The row engine's kernels for any CPU, and the choice among all of them. */
#include "vec_portable.h"

#include "row_loops.h"

extern const emu_row_kernels emu_rows_avx512, emu_rows_avx2, emu_rows_neon;

const emu_row_kernels *emu_row_kernels_for(const char *isa) {
    static const emu_row_kernels portable = {deal, join, load_halves, store, store_scaled};
#ifdef __x86_64__
    if (!strncmp(isa, "avx512", 6)) return &emu_rows_avx512;
    if (!strcmp(isa, "avx2")) return &emu_rows_avx2;
#elif defined(__aarch64__)
    if (!strncmp(isa, "neon", 4)) return &emu_rows_neon;
#endif
    return &portable;
}
