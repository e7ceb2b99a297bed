/* What the kernels share that multiply one row by 4-bit weights on a matrix unit.
 *
 * A weight is round(d * scale), to f16 or bf16, where the *difference* d is its code minus its zero
 * point. The kernels need |d| <= 16, and a normal scale of at most 11 significant bits. Then
 * d * scale is exact, and its rounding does not depend on its exponent. The CPU must be rounding
 * to nearest.
 */

enum { INT4_TERMS = 16, INT4_DEPTH = 128, INT4_INSTRUCTIONS = INT4_DEPTH / INT4_TERMS };
enum { INT4_LANES = 2 * LANES, MIN_SCALE_EXPONENT = -30, MAX_SCALE_EXPONENT = 10 };
#define F32_EXPONENT 0x7F800000u

/* Two vectors of lanes, and up to INT4_DEPTH of their codes. With a row-major b, the first vector
 * has the even lanes and the second the odd ones. */
typedef struct {
    vec scales[2], sums[2];
    vec zero_points[2][4]; /* in the form in which `differences` subtracts them */
    uint32_t flip;         /* of a signed code, as in `emu_quantized` */
    const char *codes;     /* the rows of b, or its columns' words after `load_columns` */
    ptrdiff_t pitch;       /* of b's rows or columns, in bytes */
    uintptr_t ahead;       /* see `first_prefetch` */
} int4_tile;

/* One instruction's part of the row. `powers` and `high` are divided by the factors of
 * `shifted_differences`. */
typedef struct {
    float powers[INT4_TERMS]; /* 2 to the exponent that the unit sees, or 0 for a zero */
    float high[INT4_TERMS], low[INT4_TERMS];
    uint32_t has_low; /* a bit for each term */
} int4_terms;

INLINE float two_to(int exponent) { return emu_float((uint32_t)(127 + exponent) << 23); }

/* Split each of an instruction's a into a multiple of 2^(its largest exponent - `kept`) and the
 * rest, or keep it whole if that is 0. Returns whether all are in the fast range. */
INLINE int split_terms(int4_terms *restrict to, const emu_word *restrict a, int least, int kept,
                       const int by_rows) {
    const uint32_t floor = emu_bits(two_to(least));
    uint32_t largest = floor, smallest = ~0u, has_low = 0;
    _Pragma("GCC unroll 1") for (int t = 0; t < INT4_TERMS; t++) {
        const uint32_t size = emu_bits(a[t]) & ~EMU_SIGN;
        largest = size > largest ? size : largest;
        smallest = size - 1 < smallest ? size - 1 : smallest;
    }
    const float offset = emu_float(largest & F32_EXPONENT) * (kept ? 1.5f * two_to(23 - kept) : 0);
    _Pragma("GCC unroll 1") for (int t = 0; t < INT4_TERMS; t++) {
        const float high = a[t] + offset - offset, shift = two_to(by_rows ? 0 : t % 4 * -4);
        const uint32_t power = emu_bits(a[t]) & F32_EXPONENT;
        to->powers[t] = emu_float(power > floor ? power : floor) * (power ? shift : 0.0f);
        to->high[t] = high * shift, to->low[t] = a[t] - high;
        has_low |= (uint32_t)(a[t] != high) << t;
    }
    to->has_low = has_low;
    return largest < emu_bits(two_to(MAX_FAST_EXPONENT + 1)) &&
           smallest >= emu_bits(two_to(MIN_FAST_EXPONENT)) - 1;
}

INLINE void load_pair(vec to[2], const emu_word *restrict from, const int by_rows) {
    float sorted[2][LANES];
    _Pragma("GCC unroll 1") for (int l = 0; by_rows && l < LANES; l++)
        sorted[0][l] = from[2 * l], sorted[1][l] = from[2 * l + 1];
    UNROLL for (int v = 0; v < 2; v++) to[v] = vec_load(by_rows ? sorted[v] : from + v * LANES);
}

INLINE void store_pair(emu_word *restrict to, const vec from[2], const int by_rows) {
    float sorted[2][LANES];
    UNROLL for (int v = 0; v < 2; v++) vec_store(by_rows ? sorted[v] : to + v * LANES, from[v]);
    _Pragma("GCC unroll 1") for (int l = 0; by_rows && l < LANES; l++)
        to[2 * l] = sorted[0][l], to[2 * l + 1] = sorted[1][l];
}

/* Load a tile's scales and zero points, and return whether the kernels can take them. */
INLINE int load_parameters(int4_tile *tile, const emu_quantized *b, ptrdiff_t lane, int least,
                           const int by_rows) {
    const uint32_t lowest = emu_bits(two_to(least));
    const uint32_t span = emu_bits(two_to(MAX_SCALE_EXPONENT + 1)) - lowest;
    uvec bits = {0}, widest = {0};
    vec zero_points[2], furthest = {0};
    load_pair(tile->scales, b->scales + lane, by_rows);
    load_pair(zero_points, b->zero_points + lane, by_rows);
    UNROLL for (int v = 0; v < 2; v++) {
        const uvec size = (uvec)tile->scales[v] & ~EMU_SIGN;
        bits |= size, widest = max_u32(widest, (size - lowest) & (uvec)(size != 0));
        furthest = max_magnitude(furthest, zero_points[v] - 7.5f);
        UNROLL for (int f = 0; f < 4; f++)
            tile->zero_points[v][f] = zero_points[v] * two_to(4 * f) + two_to(23 - 4 * v * by_rows);
    }
    return !any(((bits & 0x1FFFu) != 0) | (widest >= span) | (furthest > 8.5f));
}

/* Each instruction prefetches a line of some rows or columns, as many as it uses up on average.
 * They are further along the same rows, or at the same k in the next block of columns. */
enum { LINES_PER_INSTRUCTION = INT4_TERMS * INT4_LANES / 128 };

INLINE uintptr_t first_prefetch(const char *codes, ptrdiff_t pitch, ptrdiff_t lane, ptrdiff_t lanes,
                                const int by_rows) {
    const ptrdiff_t row = lane / INT4_LANES * LINES_PER_INSTRUCTION % INT4_TERMS;
    return (uintptr_t)codes + (uintptr_t)(by_rows ? row * pitch + 128 : lanes * pitch);
}

INLINE void prefetch_codes(const int4_tile *tile, size_t i, const int by_rows) {
    const ptrdiff_t first = (ptrdiff_t)i * (by_rows ? INT4_TERMS : LINES_PER_INSTRUCTION);
    UNROLL for (int line = 0; line < LINES_PER_INSTRUCTION; line++)
        prefetch_to_l2((const void *)tile->ahead, (first + line) * tile->pitch);
}

INLINE uvec word_at(const int4_tile *tile, size_t h, const int v) {
    return ((const uvec *)tile->codes)[v * LINE_WORDS + h / 8];
}

/* The differences at k index h. A code becomes a float by being masked under a large exponent. */
INLINE vec differences(const int4_tile *tile, size_t h, const int v, const int by_rows) {
    uvec codes;
    if (by_rows) codes = (uvec)vec_widen(tile->codes + (ptrdiff_t)h * tile->pitch, EMU_u8, 1);
    else codes = word_at(tile, h, v) >> (uint32_t)(h % 8 * 4);
    const int shift = 4 * v * by_rows;
    const uint32_t toggled = emu_bits(two_to(23 - shift)) | tile->flip << shift;
    return (vec)((codes & 15u << shift) ^ toggled) - tile->zero_points[v][0];
}

/* The same for term t of instruction i, but times 16^(t % 4) if b is column-major, since four codes
 * are then masked where they lie. */
INLINE vec shifted_differences(const int4_tile *tile, size_t i, const int t, const int v,
                               const int by_rows) {
    if (by_rows) return differences(tile, i * INT4_TERMS + t, v, 1);
    const uint32_t exponent = emu_bits(two_to(23));
    const uvec word = word_at(tile, i * INT4_TERMS + t / 8 * 8, v);
    uvec four = (t % 8 < 4 ? word & 0xFFFFu : word >> 16) ^ (exponent | tile->flip * 0x1111u);
    KEEP_IN_REGISTER(four); /* or the four masks do not share it */
    return (vec)(four & (exponent | 15u << t % 4 * 4)) - tile->zero_points[v][t % 4];
}

/* round(d * scale) by Veltkamp splitting, or with `as_error` that minus d * scale. For f16, the
 * constants can go into the scale, since those products are exact. */
INLINE vec round_product(vec d, vec scale, const int rounding, const int as_error) {
    if (rounding == EMU_TO_F16)
        return madd_f32(d, scale * -(0x1p13f + as_error), d * (scale * (0x1p13f + 1)));
    return madd_f32(d * scale, vec_broadcast(-(0x1p16f + as_error)), d * scale * (0x1p16f + 1));
}

/* 2 to the largest exponent of an instruction's products, from the largest |d| * `powers`. */
INLINE uvec top_power(vec largest, vec scale, const int rounding) {
    const uvec power = (uvec)round_product(largest, scale, rounding, 0) & F32_EXPONENT;
    return max_u32(power, (uvec)vec_broadcast(two_to(NO_PRODUCT)));
}

/* The scale that gives weights in units of `ulp`, a power of two. It is zero in a lane without
 * products, where it might overflow. */
INLINE vec scale_in_ulps(vec scale, vec largest, uvec ulp) {
    return (vec)((ivec)scale & (largest != 0.0f)) * (vec)((254u << 23) - ulp);
}
