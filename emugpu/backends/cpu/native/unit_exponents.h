/* The factors' exponents, one byte each, so that one instruction adds four for every lane.
 * An isa_*.c file includes it.
 *
 * A value is tame if it is 0, or from 2^-48 to below 2^36. Sums of such exponents fit a byte and
 * stay above any sum with a zero, and the products fit f32. All of f16 and fp8 is tame if finite.
 */

enum {
    LEAST_TAME = -48,
    MOST_TAME = 35,
    BYTE_BIAS = 6,
    NO_PRODUCT = 2 * LEAST_TAME - 2, /* the exponent that a block of zeros is given */
};

INLINE ivec splat(int32_t value) { return (ivec){0} + value; }

/* |x| doubled has f32's exponent in its top byte. Less one, a zero is not the least. */
INLINE uvec least_size(uvec least, vec x) { return min_u32(least, ((uvec)x << 1) - 1u); }
INLINE ivec is_below(uvec least, int exponent) { return least < ((127u + exponent) << 24) - 1u; }

/* Of `least_size`, and in each byte of f32's exponent fields. */
typedef struct { uvec least, most; } extremes;

INLINE int all_tame(extremes seen) {
    const uvec limit = (uvec)splat((int32_t)((127u + MOST_TAME) * 0x01010101u));
    return !any(is_below(seen.least, LEAST_TAME) | (max_u8(seen.most, limit) != limit));
}

/* Whether a tile's first sums are 0, or so far from f32's limits that tame products keep clear. */
INLINE int starts_tame(const emu_strip *strip, ptrdiff_t lane, ptrdiff_t vectors) {
    uvec least = (uvec)splat(-1), most = {0};
    for (ptrdiff_t r = 0; strip->in && r < strip->rows; r++)
        for (ptrdiff_t v = 0; v < vectors; v++) {
            vec sum = vec_load(strip->in + r * strip->in_pitch + lane + v * LANES);
            least = least_size(least, sum);
            most = max_u32(most, (uvec)sum << 1);
        }
    return !any(is_below(least, NO_PRODUCT) | (most >= (127u + 100) << 24));
}

/* From f32's exponent fields. A zero becomes -128, and a subnormal has its format's `least`. */
INLINE ivec exponent_bytes(ivec fields, int least) {
    typedef uint8_t bytes __attribute__((vector_size(4 * LANES)));
    const int8_t floor = (int8_t)((least > LEAST_TAME ? least : LEAST_TAME) + BYTE_BIAS);
    ivec biased = (ivec)((bytes)fields - (uint8_t)(127 - BYTE_BIAS));
    ivec raised = max_s8(biased, splat((int32_t)((uint8_t)floor * 0x01010101u)));
    ivec zero = (ivec)((bytes)fields == 0);
    return (raised & ~zero) | (splat((int32_t)0x80808080u) & zero);
}

INLINE ivec note_four(const vec terms[4], int least, extremes *seen) {
    uvec fields = (high_halves((uvec)terms[0], (uvec)terms[1]) >> 7 & 0x00FF00FFu) |
                  (high_halves((uvec)terms[2], (uvec)terms[3]) << 1 & 0xFF00FF00u);
    seen->most = max_u8(seen->most, fields);
    if (least < LEAST_TAME)
        UNROLL for (int h = 0; h < 4; h++) seen->least = least_size(seen->least, terms[h]);
    return exponent_bytes((ivec)fields, least);
}

KERNEL int note_b(const emu_strip *given, emu_word *exponents) {
    const emu_strip strip = *given;
    extremes seen = {(uvec)splat(-1), {0}};
    for (ptrdiff_t first = 0; first < strip.lanes; first += TILE_LANES) {
        const ptrdiff_t panel = first / TILE_LANES * strip.b_panel;
        emu_word *noted = exponents + first / TILE_LANES * strip.exponents_panel;
        const ptrdiff_t lanes = strip.lanes - first < TILE_LANES ? strip.lanes - first : TILE_LANES;
        for (ptrdiff_t h = 0; h < strip.depth; h += 4)
            for (ptrdiff_t lane = 0; lane < lanes; lane += LANES) {
                vec terms[4];
                UNROLL for (int t = 0; t < 4; t++)
                    terms[t] = vec_load(strip.b + panel + (h + t) * strip.b_pitch + lane);
                vec_store(noted + h / 4 * strip.b_pitch + lane,
                          (vec)note_four(terms, strip.unit.least_b, &seen));
            }
    }
    return all_tame(seen);
}

KERNEL int note_a(const emu_strip *given, emu_word *exponents) {
    const emu_strip strip = *given;
    extremes seen = {(uvec)splat(-1), {0}};
    for (ptrdiff_t r = 0; r < strip.rows; r++)
        for (ptrdiff_t h = 0; h < strip.depth; h += 4 * LANES) {
            const ptrdiff_t count = strip.depth - h, at = r * strip.a_pitch + h;
            vec terms[4];
            if (count >= 4 * LANES) {
                vec_four_words(terms, (const char *)(strip.a + at), 16);
                vec_store(exponents + at / 4, (vec)note_four(terms, strip.unit.least_a, &seen));
                continue;
            }
            vec padded[4] = {0};
            memcpy(padded, strip.a + at, 4 * (size_t)count);
            vec_four_words(terms, (const char *)padded, 16);
            ivec noted = note_four(terms, strip.unit.least_a, &seen);
            memcpy(exponents + at / 4, &noted, (size_t)count);
        }
    return all_tame(seen);
}

/* Each output's largest exponent among the products of the block at h, plus 2 * BYTE_BIAS, in the
 * top byte. `b` is the tile's first word of exponents. */
INLINE void top_bytes(ivec tops[2][TILE_VECTORS], const emu_strip *strip, const emu_word *b,
                      ptrdiff_t row, ptrdiff_t h, const int rows, const int vectors) {
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++)
            tops[r][v] = splat((int32_t)((uint8_t)(NO_PRODUCT + 2 * BYTE_BIAS) * 0x01010101u));
    const emu_word *a = strip->a_exponents + ((row * strip->a_pitch + h) >> 2);
    b += (h >> 2) * strip->b_pitch;
    _Pragma("GCC unroll 4") for (ptrdiff_t quad = 0; quad < strip->unit.terms / 4; quad++)
        UNROLL for (int r = 0; r < rows; r++) {
            ivec ours = (ivec)vec_broadcast(a[r * (strip->a_pitch >> 2) + quad]);
            UNROLL for (int v = 0; v < vectors; v++) {
                ivec theirs = (ivec)vec_load(b + quad * strip->b_pitch + v * LANES);
                tops[r][v] = max_s8(tops[r][v], add_saturated_s8(ours, theirs));
            }
        }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) {
            tops[r][v] = max_s8(tops[r][v], (ivec)((uvec)tops[r][v] << 16));
            tops[r][v] = max_s8(tops[r][v], (ivec)((uvec)tops[r][v] << 8));
        }
}
