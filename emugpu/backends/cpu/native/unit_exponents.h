/* Precomputes the exponents of a and b for the matrix-unit kernels. Each takes one byte, so one
 * SIMD instruction adds four pairs of exponents in every lane.
 *
 * The "fast range" is zero and the magnitudes from 2^-48 to below 2^36. Within it, the sum of two
 * exponents fits a byte and exceeds any sum that involves a zero, and products fit f32. All finite
 * f16 and fp8 values are in the fast range.
 */

enum {
    MIN_FAST_EXPONENT = -48,
    MAX_FAST_EXPONENT = 35,
    BYTE_BIAS = 6,
    NO_PRODUCT = 2 * MIN_FAST_EXPONENT - 2, /* the exponent that a block of zeros is given */
};

INLINE ivec splat(int32_t value) { return (ivec){0} + value; }

/* Track the least non-zero magnitude. Shifting out the sign puts the exponent in the top byte, and
 * subtracting one wraps a zero round to the largest value. */
INLINE uvec min_magnitude(uvec least, vec x) { return min_u32(least, ((uvec)x << 1) - 1u); }
INLINE ivec is_below(uvec least, int exponent) { return least < ((127u + exponent) << 24) - 1u; }

/* The running result of `min_magnitude`, and the bytewise maximum of the f32 exponent fields. */
typedef struct { uvec least, most; } extremes;

INLINE int all_in_fast_range(extremes seen) {
    const uvec limit = (uvec)splat((int32_t)((127u + MAX_FAST_EXPONENT) * 0x01010101u));
    return !any(is_below(seen.least, MIN_FAST_EXPONENT) | (max_u8(seen.most, limit) != limit));
}

/* Whether each of a tile's initial sums is zero or far enough from f32's limits that adding
 * fast-range products cannot overflow or underflow. */
INLINE int sums_in_range(const emu_strip *strip, ptrdiff_t lane, ptrdiff_t vectors) {
    uvec least = (uvec)splat(-1), most = {0};
    for (ptrdiff_t r = 0; strip->in && r < strip->rows; r++)
        for (ptrdiff_t v = 0; v < vectors; v++) {
            vec sum = vec_load(strip->in + r * strip->in_pitch + lane + v * LANES);
            least = min_magnitude(least, sum);
            most = max_u32(most, (uvec)sum << 1);
        }
    return !any(is_below(least, NO_PRODUCT) | (most >= (127u + 100) << 24));
}

/* Convert f32 exponent fields to exponent + BYTE_BIAS. A zero becomes -128, and a subnormal of the
 * input format gets that format's `least` exponent. */
INLINE ivec exponent_bytes(ivec fields, int least) {
    typedef uint8_t bytes __attribute__((vector_size(4 * LANES)));
    const int8_t floor =
        (int8_t)((least > MIN_FAST_EXPONENT ? least : MIN_FAST_EXPONENT) + BYTE_BIAS);
    ivec biased = (ivec)((bytes)fields - (uint8_t)(127 - BYTE_BIAS));
    ivec raised = max_s8(biased, splat((int32_t)((uint8_t)floor * 0x01010101u)));
    ivec zero = (ivec)((bytes)fields == 0);
    return (raised & ~zero) | (splat((int32_t)0x80808080u) & zero);
}

/* The exponents of four vectors, as the four bytes of each word. It also updates `seen`. */
INLINE ivec scan_four(const vec values[4], int least, extremes *seen) {
    uvec fields = (high_halves((uvec)values[0], (uvec)values[1]) >> 7 & 0x00FF00FFu) |
                  (high_halves((uvec)values[2], (uvec)values[3]) << 1 & 0xFF00FF00u);
    seen->most = max_u8(seen->most, fields);
    if (least < MIN_FAST_EXPONENT) {
        uvec of_four = ((uvec)values[0] << 1) - 1u; /* on its own, so that calls overlap */
        UNROLL for (int h = 1; h < 4; h++) of_four = min_magnitude(of_four, values[h]);
        seen->least = min_u32(seen->least, of_four);
    }
    return exponent_bytes((ivec)fields, least);
}

KERNEL int scan_exponents_b(const emu_strip *given, emu_word *exponents) {
    const emu_strip strip = *given;
    extremes seen = {(uvec)splat(-1), {0}};
    for (ptrdiff_t first = 0; first < strip.lanes; first += TILE_LANES) {
        const ptrdiff_t panel = first / TILE_LANES * strip.b_panel;
        emu_word *bytes_out = exponents + first / TILE_LANES * strip.exponents_panel;
        const ptrdiff_t lanes = strip.lanes - first < TILE_LANES ? strip.lanes - first : TILE_LANES;
        for (ptrdiff_t h = 0; h < strip.depth; h += 4)
            for (ptrdiff_t lane = 0; lane < lanes; lane += LANES) {
                vec values[4];
                UNROLL for (int t = 0; t < 4; t++)
                    values[t] = vec_load(strip.b + panel + (h + t) * strip.b_pitch + lane);
                vec_store(bytes_out + h / 4 * strip.b_pitch + lane,
                          (vec)scan_four(values, strip.unit.least_b, &seen));
            }
    }
    return all_in_fast_range(seen);
}

KERNEL int scan_exponents_a(const emu_strip *given, emu_word *exponents) {
    const emu_strip strip = *given;
    extremes seen = {(uvec)splat(-1), {0}};
    for (ptrdiff_t r = 0; r < strip.rows; r++)
        for (ptrdiff_t h = 0; h < strip.depth; h += 4 * LANES) {
            const ptrdiff_t count = strip.depth - h, at = r * strip.a_pitch + h;
            vec values[4];
            if (count >= 4 * LANES) {
                vec_four_words(values, (const char *)(strip.a + at), 16);
                vec_store(exponents + at / 4, (vec)scan_four(values, strip.unit.least_a, &seen));
                continue;
            }
            vec padded[4] = {0};
            memcpy(padded, strip.a + at, 4 * (size_t)count);
            vec_four_words(values, (const char *)padded, 16);
            ivec bytes_out = scan_four(values, strip.unit.least_a, &seen);
            memcpy(exponents + at / 4, &bytes_out, (size_t)count);
        }
    return all_in_fast_range(seen);
}

/* Find each output's largest product exponent in the instruction at k index h. The result, plus 2 *
 * BYTE_BIAS, is in the top byte of each word. `b` points to the tile's exponents. */
INLINE void max_exponents_s8(ivec tops[2][TILE_VECTORS], const emu_strip *strip, const emu_word *b,
                             ptrdiff_t row, ptrdiff_t h, const int rows, const int vectors) {
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++)
            tops[r][v] = splat((int32_t)((uint8_t)(NO_PRODUCT + 2 * BYTE_BIAS) * 0x01010101u));
    const emu_word *a = strip->a_exponents + ((row * strip->a_pitch + h) >> 2);
    b += (h >> 2) * strip->b_pitch;
    _Pragma("GCC unroll 4") for (ptrdiff_t word = 0; word < strip->unit.terms / 4; word++)
        UNROLL for (int r = 0; r < rows; r++) {
            ivec of_a = (ivec)vec_broadcast(a[r * (strip->a_pitch >> 2) + word]);
            UNROLL for (int v = 0; v < vectors; v++) {
                ivec of_b = (ivec)vec_load(b + word * strip->b_pitch + v * LANES);
                tops[r][v] = max_s8(tops[r][v], add_saturated_s8(of_a, of_b));
            }
        }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) {
            tops[r][v] = max_s8(tops[r][v], (ivec)((uvec)tops[r][v] << 16));
            tops[r][v] = max_s8(tops[r][v], (ivec)((uvec)tops[r][v] << 8));
        }
}
