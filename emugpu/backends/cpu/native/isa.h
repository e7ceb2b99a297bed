/* The preamble of an isa_*.c file, which first defines TARGET, LANES and TILE_VECTORS.
 * It then defines `vec` and its operations, and includes the loops that are written with them. */
#include <string.h>

#include "host.h"
#include "kernels.h"

#define TILE_LANES (TILE_VECTORS * LANES)
#define UNROLL _Pragma("GCC unroll 16")
#define INLINE static inline __attribute__((always_inline)) TARGET
#define KERNEL static __attribute__((noinline)) TARGET

enum { LINE_WORDS = 16 }; /* in a cache line */

typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));

/* The address may lie outside the array, which a prefetch allows and a pointer does not. */
INLINE void prefetch(const void *from, ptrdiff_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)bytes));
}

INLINE void prefetch_to_l2(const void *from, ptrdiff_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)bytes), 0, 2);
}

#include "elements.h"

#define BLOCK_KERNELS                                                                         \
    .vector_lanes = LANES, .tile_lanes = TILE_LANES, .load = load, .store = store,            \
    .unpack = unpack, .multiply_transposed = multiply_transposed,                             \
    .multiply_codes = multiply_codes, .decode = decode, .note_a = note_a, .note_b = note_b,   \
    .join = join, .apply = apply, .pack_cols = pack_cols, .pack_rows = pack_rows,             \
    .draw = draw, .exceed = exceed
