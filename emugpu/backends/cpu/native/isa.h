/* The preamble of an isa_*.c file, which first defines TARGET, LANES and TILE_VECTORS.
 * It then defines `vec` and its operations, and includes the loops that are written with them. */
#include <string.h>

#include "kernels.h"
#include "numerics.h"

#define TILE_LANES (TILE_VECTORS * LANES)
#define UNROLL _Pragma("GCC unroll 16")
#define INLINE static inline __attribute__((always_inline)) TARGET
#define KERNEL static __attribute__((noinline)) TARGET

#include "elements.h"

#define BLOCK_KERNELS                                                                    \
    .vector_lanes = LANES, .tile_lanes = TILE_LANES, .load = load, .store = store,       \
    .multiply_transposed = multiply_transposed,                                          \
    .apply = apply, .pair_cols = pair_cols, .pair_rows = pair_rows, .draw = draw
