/* Dequantizes int4 and int8 weights in registers. `dequantize` stores them as packed micro-panels.
 * `gemv_quantized` multiplies them at once, and never stores them. */

/* The destination of dequantized weights: `sums` in a GEMV, and otherwise `panel`. */
typedef struct {
    const emu_word *a;
    emu_word *panel;
    ptrdiff_t pitch;
    vec sums, zero_points, scales;
} weight_sink;

/* A faster EMU_TO_F16, for weights of at most 23 significant bits that cannot overflow f16. */
enum { TO_ELEVEN_BITS = -1 };

/* Whether TO_ELEVEN_BITS equals EMU_TO_F16 for this block. The scales must be f16 values, so that a
 * weight in f16's subnormal range is exact there. */
INLINE int fits_eleven_bits(const emu_quantized *b) {
    ivec fits = (ivec){0} - 1;
    for (ptrdiff_t lane = 0; lane < b->lanes; lane += LANES) {
        vec zero_point = vec_load(b->zero_points + lane), scale = vec_load(b->scales + lane);
        fits &= (vec_round_f16(scale) == scale) & (scale > 0.0f) & (scale < 64.0f) &
                (zero_point > -512.0f) & (zero_point < 512.0f);
    }
    return b->has_small_zero_points && !any(~fits);
}

INLINE vec round_weight(vec weight, const int rounding) {
    /* Veltkamp splitting rounds off the low 13 bits, faster than converting to f16 and back. */
    if (rounding == TO_ELEVEN_BITS)
        return madd_f32(weight, vec_broadcast(-0x1p13f), weight * (0x1p13f + 1));
    if (rounding == EMU_TO_F16) return vec_round_f16(weight);
    if (rounding == EMU_UNROUNDED) return weight;
    /* Round to bf16. NaN scales were made canonical, so the carry cannot turn one into a number. */
    uvec bits = (uvec)weight;
    return (vec)((bits + 0x7FFFu + (bits >> 16 & 1u)) & 0xFFFF0000u);
}

/* Dequantize one vector of weights at k index h, and multiply or store it. */
INLINE void dequantize_vector(weight_sink *sink, uvec q, ptrdiff_t h, const int is_gemv,
                              const int rounding) {
    vec weight = vec_from_integers((ivec)q);
    if (rounding == TO_ELEVEN_BITS) /* Both products are exact. */
        weight = madd_f32(weight, sink->scales, -(sink->zero_points * sink->scales));
    else weight = (weight - sink->zero_points) * sink->scales;
    weight = round_weight(weight, rounding);
    if (is_gemv) sink->sums = madd_f32(vec_broadcast(sink->a[h]), weight, sink->sums);
    else vec_store(sink->panel + h * sink->pitch, weight);
}

/* Repeat a value in each 4- or 8-bit field of a word. */
INLINE uint32_t in_each_field(uint32_t value, const int bits) {
    return value * (bits == 4 ? 0x11111111u : 0x01010101u);
}

/* Load and transpose up to a cache line from each of LANES columns, and return the number of words.
 * The lines are read in one go, since they may share a cache set and evict each other. Transposing
 * whole words moves 4 or 8 weights for the cost of one. */
INLINE ptrdiff_t load_columns(uvec words[LINE_WORDS], const char *from, ptrdiff_t step,
                              ptrdiff_t left) {
    const ptrdiff_t count = left < LINE_WORDS ? left : LINE_WORDS;
    ptrdiff_t w = 0;
    for (; w + LANES <= count; w += LANES)
        vec_widen_square((vec *)words + w, from + 4 * w, step, EMU_f32, 0);
    for (; w + 4 <= count; w += 4) vec_four_words((vec *)words + w, from + 4 * w, step);
    for (; w < count; w++)
        for (int l = 0; l < LANES; l++) words[w][l] = read_bits(from + l * step + 4 * w, 4, 0);
    return count;
}

/* Prefetch for one column per word, in rotation, so that the requests do not queue up. */
INLINE void prefetch_column(const char *from, ptrdiff_t step, ptrdiff_t word) {
    const size_t turn = (uintptr_t)from / 4 + (size_t)word;
    prefetch_to_l2(from, (ptrdiff_t)(turn % LANES) * step + 128);
}

/* Dequantize LANES columns of a column-major b. */
INLINE void dequantize_columns(const emu_quantized *b, weight_sink *sink, ptrdiff_t lane,
                               const int bits, const int is_gemv, const int rounding) {
    const int fields = 32 / bits;
    const ptrdiff_t step = b->view.col * bits / 8, count = b->depth / fields;
    for (ptrdiff_t first = 0; first < count; first += LINE_WORDS) {
        const char *from = b->view.data + lane * step + 4 * first;
        uvec words[LINE_WORDS];
        const ptrdiff_t taken = load_columns(words, from, step, count - first);
        for (ptrdiff_t w = 0; w < taken; w++) {
            prefetch_column(from, step, w);
            const uvec word = words[w] ^ in_each_field(b->flip, bits);
            UNROLL for (int field = 0; field < fields; field++)
                dequantize_vector(sink, word >> field * bits & b->mask,
                                  (first + w) * fields + field, is_gemv, rounding);
        }
    }
}

/* Dequantize 8 rows by LANES columns of a row-major b. */
INLINE void dequantize_rows(const emu_quantized *b, weight_sink *sink, ptrdiff_t lane,
                            ptrdiff_t first, const int bits, const int is_gemv,
                            const int rounding) {
    const ptrdiff_t step = b->view.row * bits / 8;
    const char *from = b->view.data + first * step + lane * bits / 8;
    prefetch(from, (8 + lane / LANES % 8) * step);
    UNROLL for (int h = 0; h < 8; h++, from += step) {
        uvec fields = bits == 4 ? vec_nibbles(from) : (uvec)vec_widen(from, EMU_u8, 1);
        dequantize_vector(sink, (fields ^ b->flip) & b->mask, first + h, is_gemv, rounding);
    }
}

/* Dequantize a whole block. A row-major b goes 8 rows at a time, since rows at a power-of-two pitch
 * compete for a few cache sets. */
INLINE void dequantize_block(const emu_quantized b, weight_sink sink, emu_word *to,
                             ptrdiff_t stride, const int bits, const int is_gemv,
                             const int rounding) {
    const int by_rows = b.view.col == 1;
    for (ptrdiff_t h = 0; h < b.depth; h += by_rows ? 8 : b.depth)
        for (ptrdiff_t lane = 0; lane < b.lanes; lane += LANES) {
            sink.zero_points = vec_load(b.zero_points + lane);
            sink.scales = vec_load(b.scales + lane);
            if (is_gemv) sink.sums = vec_load(to + lane);
            else sink.panel = to + (size_t)lane / TILE_LANES * stride + (size_t)lane % TILE_LANES;
            if (by_rows) dequantize_rows(&b, &sink, lane, h, bits, is_gemv, rounding);
            else dequantize_columns(&b, &sink, lane, bits, is_gemv, rounding);
            if (is_gemv) vec_store(to + lane, sink.sums);
        }
}

/* This and `dispatch_rounding` make the format a constant, so each has its own inner loop. */
INLINE void dispatch_bits(const emu_quantized *b, weight_sink sink, emu_word *to, ptrdiff_t stride,
                          const int is_gemv, const int rounding) {
    if (b->view.nibbles) dequantize_block(*b, sink, to, stride, 4, is_gemv, rounding);
    else dequantize_block(*b, sink, to, stride, 8, is_gemv, rounding);
}

INLINE void dispatch_rounding(const emu_quantized *b, weight_sink sink, emu_word *to,
                              ptrdiff_t stride, const int is_gemv) {
    if (b->rounding == EMU_TO_F16 && fits_eleven_bits(b))
        dispatch_bits(b, sink, to, stride, is_gemv, TO_ELEVEN_BITS);
    else if (b->rounding == EMU_TO_F16) dispatch_bits(b, sink, to, stride, is_gemv, EMU_TO_F16);
    else if (b->rounding == EMU_TO_BF16) dispatch_bits(b, sink, to, stride, is_gemv, EMU_TO_BF16);
    else dispatch_bits(b, sink, to, stride, is_gemv, EMU_UNROUNDED);
}

KERNEL void dequantize(const emu_quantized *b, emu_word *panels, ptrdiff_t pitch,
                       ptrdiff_t stride) {
    dispatch_rounding(b, (weight_sink){.pitch = pitch}, panels, stride, 0);
}

#include "gemv_quantized_fma.h"

/* The FMA kernel takes the lanes that it can, and the general one takes the rest. */
KERNEL void gemv_quantized(const emu_quantized *b, const emu_word *a, emu_word *sums) {
    const ptrdiff_t done = b->rounding == EMU_UNROUNDED ? gemv_quantized_fma(b, a, sums) : 0;
    emu_quantized rest = *b;
    rest.view.data += done * b->view.col / (b->view.nibbles ? 2 : 1);
    rest.zero_points += done, rest.scales += done, rest.lanes -= done;
    if (rest.lanes) dispatch_rounding(&rest, (weight_sink){.a = a}, sums + done, 0, 1);
}
