/* The row engine's kernels for AVX-512. */
#ifdef __x86_64__
#include "vec_avx512.h"

#include "row_loops.h"

const emu_row_kernels emu_rows_avx512 = {deal, join, load_halves, store, store_scaled};
#endif
