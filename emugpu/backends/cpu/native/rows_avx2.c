/* The row engine's kernels for AVX2. */
#ifdef __x86_64__
#include "vec_avx2.h"

#include "row_loops.h"

const emu_row_kernels emu_rows_avx2 = {deal, join, load_halves, store, store_scaled};
#endif
