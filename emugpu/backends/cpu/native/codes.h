/* Dequantising integers of 4 or 8 bits in registers: into panels, or straight into one row's sums.
 * An isa_*.c file includes it. */

/* Where factors go: into `sums` if there is an `a`, and otherwise into `panel`. */
typedef struct {
    const emu_word *a;
    emu_word *panel;
    ptrdiff_t pitch;
    vec sums, zero_points, scales;
} code_sink;

INLINE vec rounded_factor(vec factor, const int rounding) {
    if (rounding == EMU_TO_F16) return vec_round_f16(factor);
    if (rounding == EMU_UNROUNDED) return factor;
    /* The scales' NaNs are plain ones, so no carry can turn one into a number. */
    uvec bits = (uvec)factor;
    return (vec)((bits + 0x7FFFu + (bits >> 16 & 1u)) & 0xFFFF0000u);
}

INLINE void take_code(code_sink *sink, uvec code, ptrdiff_t h, const int multiplies,
                      const int rounding) {
    vec difference = vec_from_integers((ivec)code) - sink->zero_points;
    vec factor = rounded_factor(difference * sink->scales, rounding);
    if (multiplies) sink->sums = term_f32(vec_broadcast(sink->a[h]), factor, sink->sums);
    else vec_store(sink->panel + h * sink->pitch, factor);
}

INLINE uint32_t in_each_field(uint32_t value, const int bits) {
    return value * (bits == 4 ? 0x11111111u : 0x01010101u);
}

/* Up to four words of each of a vector's columns. Transposing whole words moves 4 or 8 terms at
 * the price of one. Each turn also asks for a quarter of the columns' next cache lines. */
INLINE void column_words(uvec words[4], const char *from, ptrdiff_t step, ptrdiff_t count) {
    if (count >= 4) vec_four_words((vec *)words, from, step);
    else for (int w = 0; w < count; w++)
        for (int l = 0; l < LANES; l++) words[w][l] = read_bits(from + l * step + 4 * w, 4, 0);
    UNROLL for (int l = 0; l < LANES; l += 4)
        prefetch(from, (l + (ptrdiff_t)((uintptr_t)from / 16 % 4)) * step + 128);
}

/* k is contiguous. */
INLINE void take_columns(const emu_codes *b, code_sink *sink, ptrdiff_t lane, const int bits,
                         const int multiplies, const int rounding) {
    const int fields = 32 / bits;
    const ptrdiff_t step = b->view.col * bits / 8, count = b->terms / fields;
    for (ptrdiff_t first = 0; first < count; first += 4) {
        uvec words[4];
        column_words(words, b->view.data + lane * step + 4 * first, step, count - first);
        for (ptrdiff_t w = 0; w < 4 && first + w < count; w++) {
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
    if (b->rounding == EMU_TO_F16) take_rounded(b, sink, to, apart, multiplies, EMU_TO_F16);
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
