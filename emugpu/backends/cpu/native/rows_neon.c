/* The row engine's kernels for 64-bit Arm. */
#ifdef __aarch64__
#include "vec_neon.h"

#include "row_loops.h"

const emu_row_kernels emu_rows_neon = {deal, join, load_halves, store, store_scaled};
#endif
