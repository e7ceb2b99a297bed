/* Dequantising integers of 4 or 8 bits in registers: into panels, or straight into one row's sums.
 * An isa_*.c file includes it. */

enum { CODE_VECTORS = 4 }; /* chains that hide each other's latency */

/* Where factors go: into `sums` if there is an `a`, and otherwise into `panel`. */
typedef struct {
    const emu_word *a;
    emu_word *panel;
    ptrdiff_t pitch;
    vec sums[CODE_VECTORS];
} code_sink;

INLINE vec rounded_factor(vec factor, const int rounding) {
    if (rounding == EMU_TO_F16) return vec_round_f16(factor);
    if (rounding == EMU_UNROUNDED) return factor;
    /* The scales' NaNs are plain ones, so no carry can turn one into a number. */
    uvec bits = (uvec)factor;
    return (vec)((bits + 0x7FFFu + (bits >> 16 & 1u)) & 0xFFFF0000u);
}

INLINE void take_code(const emu_codes *b, code_sink *sink, uvec code, ptrdiff_t h, ptrdiff_t lane,
                      int v, const int multiplies, const int rounding) {
    vec difference = vec_from_integers((ivec)code) - vec_load(b->zero_points + lane + v * LANES);
    vec factor = rounded_factor(difference * vec_load(b->scales + lane + v * LANES), rounding);
    if (multiplies) sink->sums[v] = term_f32(vec_broadcast(sink->a[h]), factor, sink->sums[v]);
    else vec_store(sink->panel + h * sink->pitch, factor);
}

/* k is contiguous. Transposing whole words moves 4 or 8 terms at the price of one. */
INLINE void take_columns(const emu_codes *b, code_sink *sink, ptrdiff_t lane, const int vectors,
                         const int bits, const int multiplies, const int rounding) {
    const int per_word = 32 / bits;
    const ptrdiff_t step = b->view.col * bits / 8, count = b->terms / per_word;
    const uint32_t flips = b->flip * (bits == 4 ? 0x11111111u : 0x01010101u);
    const uint32_t mask = bits == 4 ? 15u : b->mask;
    const char *from = b->view.data + lane * step;
    for (ptrdiff_t first = 0; first < count; first += 4) {
        uvec words[CODE_VECTORS][4];
        const ptrdiff_t taken = count - first < 4 ? count - first : 4;
        for (int v = 0; v < vectors; v++) {
            const char *column = from + v * LANES * step + 4 * first;
            if (taken == 4) vec_four_words((vec *)words[v], column, step);
            else for (int w = 0; w < taken; w++)
                for (int l = 0; l < LANES; l++)
                    words[v][w][l] = read_bits(column + l * step + 4 * w, 4, 0);
            /* Each turn asks for a quarter of the columns' next cache lines. */
            UNROLL for (int l = 0; l < LANES; l += 4)
                prefetch(column, (l + (first / 4 + (ptrdiff_t)((uintptr_t)from / 16)) % 4) * step + 128);
        }
        for (ptrdiff_t w = 0; w < taken; w++) {
            uvec word[CODE_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) word[v] = words[v][w] ^ flips;
            UNROLL for (int field = 0; field < per_word; field++)
                UNROLL for (int v = 0; v < vectors; v++)
                    take_code(b, sink, word[v] >> field * bits & mask, (first + w) * per_word + field,
                              lane, v, multiplies, rounding);
        }
    }
}

/* The lanes are contiguous. */
INLINE void take_rows(const emu_codes *b, code_sink *sink, ptrdiff_t lane, ptrdiff_t first,
                      ptrdiff_t last, const int vectors, const int bits, const int multiplies,
                      const int rounding) {
    const ptrdiff_t step = b->view.row * bits / 8;
    for (ptrdiff_t h = first; h < last; h++) {
        const char *row = b->view.data + h * step + lane * bits / 8;
        prefetch(row, (last - first) * step);
        UNROLL for (int v = 0; v < vectors; v++) {
            const char *from = row + v * LANES * bits / 8;
            uvec fields = bits == 4 ? vec_half_bytes(from) : (uvec)vec_widen(from, EMU_u8, 1);
            take_code(b, sink, (fields ^ b->flip) & b->mask, h, lane, v, multiplies, rounding);
        }
    }
}

INLINE void take_lanes(const emu_codes *b, code_sink *sink, emu_word *sums, ptrdiff_t lane,
                       ptrdiff_t first, ptrdiff_t last, const int vectors, const int bits,
                       const int rounding) {
    const int multiplies = vectors > 1 || sums != NULL;
    if (multiplies) UNROLL for (int v = 0; v < vectors; v++)
        sink->sums[v] = vec_load(sums + lane + v * LANES);
    if (b->view.col == 1) take_rows(b, sink, lane, first, last, vectors, bits, multiplies, rounding);
    else take_columns(b, sink, lane, vectors, bits, multiplies, rounding);
    if (multiplies) UNROLL for (int v = 0; v < vectors; v++)
        vec_store(sums + lane + v * LANES, sink->sums[v]);
}

/* Rows that lie a power of two apart share few sets of the cache, so few are taken at a time. */
INLINE ptrdiff_t terms_at_a_time(const emu_codes *b) { return b->view.col == 1 ? 8 : b->terms; }

INLINE void multiply_fields(const emu_codes b, const emu_word *a, emu_word *sums, const int bits) {
    code_sink sink = {.a = a};
    const ptrdiff_t depth = terms_at_a_time(&b), wide = CODE_VECTORS * LANES;
    for (ptrdiff_t h = 0; h < b.terms; h += depth) {
        ptrdiff_t lane = 0;
        for (; b.rounding == EMU_UNROUNDED && lane + wide <= b.lanes; lane += wide)
            take_lanes(&b, &sink, sums, lane, h, h + depth, CODE_VECTORS, bits, EMU_UNROUNDED);
        for (; lane < b.lanes; lane += LANES)
            take_lanes(&b, &sink, sums, lane, h, h + depth, 1, bits, b.rounding);
    }
}

INLINE void decode_fields(const emu_codes b, emu_word *panels, ptrdiff_t pitch, ptrdiff_t apart,
                          const int bits, const int rounding) {
    code_sink sink = {.pitch = pitch};
    const ptrdiff_t depth = terms_at_a_time(&b);
    for (ptrdiff_t h = 0; h < b.terms; h += depth)
        for (ptrdiff_t lane = 0; lane < b.lanes; lane += LANES) {
            sink.panel = panels + lane / TILE_LANES * apart + lane % TILE_LANES;
            take_lanes(&b, &sink, NULL, lane, h, h + depth, 1, bits, rounding);
        }
}

KERNEL __attribute__((nonnull)) void multiply_codes(const emu_codes *b, const emu_word *a,
                                                    emu_word *sums) {
    if (b->view.packed) multiply_fields(*b, a, sums, 4);
    else multiply_fields(*b, a, sums, 8);
}

INLINE void decode_rounded(const emu_codes *b, emu_word *panels, ptrdiff_t pitch, ptrdiff_t apart,
                           const int rounding) {
    if (b->view.packed) decode_fields(*b, panels, pitch, apart, 4, rounding);
    else decode_fields(*b, panels, pitch, apart, 8, rounding);
}

KERNEL void decode(const emu_codes *b, emu_word *panels, ptrdiff_t pitch, ptrdiff_t apart) {
    if (b->rounding == EMU_TO_F16) decode_rounded(b, panels, pitch, apart, EMU_TO_F16);
    else if (b->rounding == EMU_TO_BF16) decode_rounded(b, panels, pitch, apart, EMU_TO_BF16);
    else decode_rounded(b, panels, pitch, apart, EMU_UNROUNDED);
}
