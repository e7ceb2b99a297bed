/* Dequantising integers of 4 or 8 bits in registers: into panels, or straight into one row's sums.
 * An isa_*.c file includes it. */

/* Where factors go: into `sums` if there is an `a`, and otherwise into `panel`. */
typedef struct {
    const emu_word *a;
    emu_word *panel;
    ptrdiff_t pitch;
    vec sums, zero_points, scales;
} code_sink;

/* EMU_TO_F16, for a factor of at most 23 bits that f16 neither overflows nor flushes. */
enum { TO_ELEVEN_BITS = -1 };

/* Whether every factor is such. With an f16 scale, one that is subnormal in f16 is exact there. */
INLINE int has_short_factors(const emu_codes *b) {
    ivec fits = (ivec){0} - 1;
    for (ptrdiff_t lane = 0; lane < b->lanes; lane += LANES) {
        vec zero_point = vec_load(b->zero_points + lane), scale = vec_load(b->scales + lane);
        fits &= (vec_round_f16(scale) == scale) & (scale > 0.0f) & (scale < 64.0f) &
                (zero_point > -512.0f) & (zero_point < 512.0f);
    }
    return b->has_small_zero_points && !any(~fits);
}

INLINE vec rounded_factor(vec factor, const int rounding) {
    /* Adding 2^13 times itself rounds off its last 13 bits, sooner than two conversions would. */
    if (rounding == TO_ELEVEN_BITS)
        return term_f32(factor, vec_broadcast(-0x1p13f), factor * (0x1p13f + 1));
    if (rounding == EMU_TO_F16) return vec_round_f16(factor);
    if (rounding == EMU_UNROUNDED) return factor;
    /* The scales' NaNs are plain ones, so no carry can turn one into a number. */
    uvec bits = (uvec)factor;
    return (vec)((bits + 0x7FFFu + (bits >> 16 & 1u)) & 0xFFFF0000u);
}

INLINE void take_code(code_sink *sink, uvec code, ptrdiff_t h, const int multiplies,
                      const int rounding) {
    vec factor = vec_from_integers((ivec)code);
    if (rounding == TO_ELEVEN_BITS) /* Both products are exact. */
        factor = term_f32(factor, sink->scales, -(sink->zero_points * sink->scales));
    else factor = (factor - sink->zero_points) * sink->scales;
    factor = rounded_factor(factor, rounding);
    if (multiplies) sink->sums = term_f32(vec_broadcast(sink->a[h]), factor, sink->sums);
    else vec_store(sink->panel + h * sink->pitch, factor);
}

INLINE uint32_t in_each_field(uint32_t value, const int bits) {
    return value * (bits == 4 ? 0x11111111u : 0x01010101u);
}

/* Up to a cache line of each of a vector's columns, at once: they may all share a set of the
 * cache, and not stay. Transposing whole words moves 4 or 8 terms at the price of one. */
INLINE ptrdiff_t column_words(uvec words[LINE_WORDS], const char *from, ptrdiff_t step,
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

/* Each word that is summed asks for a later line of one column, so requests do not queue up. */
INLINE void ask_ahead(const char *from, ptrdiff_t step, ptrdiff_t word) {
    const size_t turn = (uintptr_t)from / 4 + (size_t)word;
    prefetch_to_l2(from, (ptrdiff_t)(turn % LANES) * step + 128);
}

/* k is contiguous. */
INLINE void take_columns(const emu_codes *b, code_sink *sink, ptrdiff_t lane, const int bits,
                         const int multiplies, const int rounding) {
    const int fields = 32 / bits;
    const ptrdiff_t step = b->view.col * bits / 8, count = b->terms / fields;
    for (ptrdiff_t first = 0; first < count; first += LINE_WORDS) {
        const char *from = b->view.data + lane * step + 4 * first;
        uvec words[LINE_WORDS];
        const ptrdiff_t taken = column_words(words, from, step, count - first);
        for (ptrdiff_t w = 0; w < taken; w++) {
            ask_ahead(from, step, w);
            const uvec word = words[w] ^ in_each_field(b->flip, bits);
            UNROLL for (int field = 0; field < fields; field++)
                take_code(sink, word >> field * bits & b->mask, (first + w) * fields + field,
                          multiplies, rounding);
        }
    }
}

/* The lanes are contiguous. */
INLINE void take_rows(const emu_codes *b, code_sink *sink, ptrdiff_t lane, ptrdiff_t first,
                      const int bits, const int multiplies, const int rounding) {
    const ptrdiff_t step = b->view.row * bits / 8;
    const char *from = b->view.data + first * step + lane * bits / 8;
    prefetch(from, (8 + lane / LANES % 8) * step);
    UNROLL for (int h = 0; h < 8; h++, from += step) {
        uvec fields = bits == 4 ? vec_half_bytes(from) : (uvec)vec_widen(from, EMU_u8, 1);
        take_code(sink, (fields ^ b->flip) & b->mask, first + h, multiplies, rounding);
    }
}

/* Rows that lie a power of two apart share few sets of the cache, so few are taken at a time. */
INLINE void take_codes(const emu_codes b, code_sink sink, emu_word *to, ptrdiff_t apart,
                       const int bits, const int multiplies, const int rounding) {
    const int by_rows = b.view.col == 1;
    for (ptrdiff_t h = 0; h < b.terms; h += by_rows ? 8 : b.terms)
        for (ptrdiff_t lane = 0; lane < b.lanes; lane += LANES) {
            sink.zero_points = vec_load(b.zero_points + lane);
            sink.scales = vec_load(b.scales + lane);
            if (multiplies) sink.sums = vec_load(to + lane);
            else sink.panel = to + (size_t)lane / TILE_LANES * apart + (size_t)lane % TILE_LANES;
            if (by_rows) take_rows(&b, &sink, lane, h, bits, multiplies, rounding);
            else take_columns(&b, &sink, lane, bits, multiplies, rounding);
            if (multiplies) vec_store(to + lane, sink.sums);
        }
}

INLINE void take_rounded(const emu_codes *b, code_sink sink, emu_word *to, ptrdiff_t apart,
                         const int multiplies, const int rounding) {
    if (b->view.packed) take_codes(*b, sink, to, apart, 4, multiplies, rounding);
    else take_codes(*b, sink, to, apart, 8, multiplies, rounding);
}

INLINE void take_any(const emu_codes *b, code_sink sink, emu_word *to, ptrdiff_t apart,
                     const int multiplies) {
    if (b->rounding == EMU_TO_F16 && has_short_factors(b))
        take_rounded(b, sink, to, apart, multiplies, TO_ELEVEN_BITS);
    else if (b->rounding == EMU_TO_F16) take_rounded(b, sink, to, apart, multiplies, EMU_TO_F16);
    else if (b->rounding == EMU_TO_BF16) take_rounded(b, sink, to, apart, multiplies, EMU_TO_BF16);
    else take_rounded(b, sink, to, apart, multiplies, EMU_UNROUNDED);
}

KERNEL void decode(const emu_codes *b, emu_word *panels, ptrdiff_t pitch, ptrdiff_t apart) {
    take_any(b, (code_sink){.pitch = pitch}, panels, apart, 0);
}

#include "codes_fused.h"

KERNEL void multiply_codes(const emu_codes *b, const emu_word *a, emu_word *sums) {
    const ptrdiff_t done = b->rounding == EMU_UNROUNDED ? multiply_fused(b, a, sums) : 0;
    emu_codes rest = *b;
    rest.view.data += done * b->view.col / (b->view.packed ? 2 : 1);
    rest.zero_points += done, rest.scales += done, rest.lanes -= done;
    if (rest.lanes) take_any(&rest, (code_sink){.a = a}, sums + done, 0, 1);
}
