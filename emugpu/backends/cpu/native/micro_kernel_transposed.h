/* The f32 micro-kernel for a column-major b. When a has so few rows that b is read only once,
 * transposing b in registers is faster than packing it. */

#include "gemv_column_major.h"

/* A software prefetch cursor. The hardware prefetcher cannot follow LANES columns at once, so while
 * those are summed, the next LANES columns are prefetched in memory order. */
typedef struct { ptrdiff_t bytes, left_in_column; } read_ahead;

INLINE void prefetch_next_columns(read_ahead *next, const emu_strip *strip, const emu_word *b) {
    const int words = LANES * LANES;
    UNROLL for (int word = 0; word < words; word += LINE_WORDS)
        prefetch_to_l2(b, next->bytes + 4 * word);
    next->bytes += 4 * words;
    if (strip->b_pitch == strip->depth) return;
    for (next->left_in_column -= words; next->left_in_column <= 0;
         next->left_in_column += strip->depth)
        next->bytes += 4 * (strip->b_pitch - strip->depth);
}

/* Transpose the LANES by LANES square of b at k index h, and accumulate its rows [first, last). */
INLINE void multiply_square(vec *sums, const emu_strip *strip, const emu_word *b, ptrdiff_t h,
                            ptrdiff_t first, ptrdiff_t last, const int rows) {
    vec square[LANES];
    vec_widen_square(square, (const char *)(b + h), 4 * strip->b_pitch, EMU_f32, 0);
    UNROLL for (int l = 0; l < LANES; l++)
        if (first <= l && l < last)
            UNROLL for (int r = 0; r < rows; r++)
                sums[r] = madd_f32(vec_broadcast(strip->a[r * strip->a_pitch + h + l]), square[l],
                                   sums[r]);
}

/* Accumulate LANES columns over all of the strip's k. */
INLINE void multiply_columns(const emu_strip strip, ptrdiff_t lane, const int rows) {
    vec sums[EMU_STRIP_ROWS];
    const emu_word *b = strip.b + lane * strip.b_pitch;
    UNROLL for (int r = 0; r < rows; r++)
        sums[r] = strip.in ? vec_load(strip.in + r * strip.in_pitch + lane) : vec_broadcast(0.0f);
    /* A short first square aligns the rest, so that no cache line is fetched twice. */
    ptrdiff_t h = strip.depth >= LANES ? (ptrdiff_t)(-(uintptr_t)b / 4 % LANES) : 0;
    if (h) multiply_square(sums, &strip, b, 0, 0, h, rows);
    read_ahead next = {4 * LANES * strip.b_pitch, strip.depth};
    for (; h + LANES <= strip.depth; h += LANES) {
        prefetch_next_columns(&next, &strip, b);
        multiply_square(sums, &strip, b, h, 0, LANES, rows);
    }
    const ptrdiff_t last = strip.depth - LANES;
    if (h < strip.depth) multiply_square(sums, &strip, b, last, h - last, LANES, rows);
    UNROLL for (int r = 0; r < rows; r++)
        vec_store(strip.out + r * strip.out_pitch + lane, sums[r]);
}

KERNEL void multiply_vectors(const emu_strip *strip, ptrdiff_t first) {
    for (ptrdiff_t lane = first; lane < strip->lanes; lane += LANES) switch (strip->rows) {
        case 1: multiply_columns(*strip, lane, 1); break;
        case 2: multiply_columns(*strip, lane, 2); break;
        case 3: multiply_columns(*strip, lane, 3); break;
        case 4: multiply_columns(*strip, lane, 4); break;
        case 5: multiply_columns(*strip, lane, 5); break;
        default: multiply_columns(*strip, lane, EMU_STRIP_ROWS);
        }
}

KERNEL void multiply_transposed(const emu_strip *strip) {
    /* With 16 lanes the transposition already hides the FMA latency, so one vector is enough. */
    const ptrdiff_t done = strip->rows == 1 && LANES < 16 ? gemv_column_major(strip) : 0;
    for (ptrdiff_t block = 0; block < strip->k_blocks; block++) {
        emu_strip one = *strip;
        one.a += block * one.depth, one.b += block * one.depth, one.out += block * one.out_pitch;
        if (block + 1 == one.k_blocks) one.depth -= one.shortfall;
        multiply_vectors(&one, done);
    }
}
