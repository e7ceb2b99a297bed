/* The preamble of each vec_*.h file. Such a file defines TARGET and LANES (the words in a vector),
 * includes this, and defines `vec` and its operations. An isa_*.c file defines TILE_VECTORS (the
 * width of a register tile), and includes it and the kernels. The less obvious operations are:
 *
 * - vec_widen: load LANES contiguous elements as f32 words, or as s32 words if `as_integers`.
 * - vec_widen_square: load and transpose. Lane l of square[i] is element i at `from + l * step`.
 * - vec_four_words_of: the same for four words from each `lane_address`.
 * - vec_quads: the word at each `lane_address`, for a step of one word and a width of 4 or more.
 * - vec_fold(x, y, distance): `fold` of combine.h on two vectors, for a distance below LANES.
 * - vec_nibbles: lane l gets nibble l in its low four bits. The other bits are garbage.
 * - high_halves(x, y): each word gets x's high 16 bits as its low half, and y's as its high half.
 * - widen_half: zero-extend the lower or upper half of the lanes to 64 bits.
 * - max_magnitude(size, x): the larger of |x| and `size`, which is not negative.
 * - madd_*(a, b, sum): one multiply-add of each kind of dot product.
 */
#include <string.h>

#include "host.h"
#include "kernels.h"

#define TILE_LANES (TILE_VECTORS * LANES)
#define UNROLL _Pragma("GCC unroll 16")
#define INLINE static inline __attribute__((always_inline)) TARGET
#define KERNEL static __attribute__((noinline, unused)) TARGET

enum { LINE_WORDS = 16 }; /* words in a cache line */

typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));

/* The address may lie outside the array, which a prefetch allows and a pointer does not. */
INLINE void prefetch(const void *from, ptrdiff_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)bytes));
}

INLINE void prefetch_to_l2(const void *from, ptrdiff_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)bytes), 0, 2);
}

/* Lanes come in groups of `width`. Addresses are `step` apart in a group, and groups `pitch`. */
INLINE const char *lane_address(const char *from, ptrdiff_t step, ptrdiff_t pitch, int width,
                                int lane) {
    return from + lane % width * step + lane / width * pitch;
}

#define vec_four_words(words, from, step) vec_four_words_of(words, from, step, 0, LANES)

#include "elements.h"

/* The entries that are the same in every table of kernels. */
#define SHARED_KERNELS                                                              \
    .vector_lanes = LANES, .tile_lanes = TILE_LANES, .load = load, .store = store,  \
    .split_nibbles = split_nibbles, .multiply_transposed = multiply_transposed,     \
    .gemv_quantized = gemv_quantized, .dequantize = dequantize, .combine = combine, \
    .scan_exponents_a = scan_exponents_a, .scan_exponents_b = scan_exponents_b,     \
    .multiply_pieces = multiply_pieces, .multiply_sweeps = multiply_sweeps,         \
    .add_slots = add_slots, .add_along = add_along, .fold = fold,                   \
    .multiply_panels = multiply_panels, .deal_runs = deal_runs,                     \
    .multiply_periodic = multiply_periodic,                                         \
    .apply = apply, .merge_cols = merge_cols, .merge_rows = merge_rows,             \
    .random_bits = random_bits, .dropout_mask = dropout_mask
