/* The general kernel for any matrix unit and any values, in f64 lanes.
 *
 * Products and their truncated sums are exact in f64, and infinities and NaNs propagate correctly.
 * The CPU must be rounding down. Products are accumulated by FMA onto a large offset, whose ulp is
 * the lowest bit that the unit keeps, so each FMA floors its product at that bit.
 */

#define TILE_HALVES (2 * TILE_VECTORS)
#define F64_SIGN UINT64_C(0x8000000000000000)
#define F64_EXPONENT UINT64_C(0x7FF0000000000000)
enum { EXPONENT_OF_ZERO = -1000 };

typedef uint64_t lvec __attribute__((vector_size(4 * LANES)));
typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
typedef int16_t short_lanes __attribute__((vector_size(2 * LANES)));

typedef struct {
    dvec sums[EMU_STRIP_ROWS][TILE_HALVES];
    /* One instruction's a and b. Their exponents are here, as int16, if bytes cannot hold them. */
    dvec b[2][EMU_MAX_UNIT_TERMS][TILE_HALVES];
    double a[EMU_STRIP_ROWS][EMU_MAX_UNIT_TERMS];
    ivec b_exponents[EMU_MAX_UNIT_TERMS / 2][TILE_VECTORS];
    int16_t a_exponents[EMU_STRIP_ROWS][EMU_MAX_UNIT_TERMS];
    uint32_t a_signs[EMU_STRIP_ROWS][EMU_MAX_UNIT_TERMS]; /* byte offset of b[sign of a] */
    int has_bytes, has_infinity, may_overflow;
} general_tile;

INLINE dvec power_of_two(int exponent) {
    return (dvec)((lvec){0} + ((uint64_t)(exponent + 1023) << 52));
}

INLINE dvec positive_part(dvec x) { return max_f64(broadcast_f64(0.0), x); } /* A NaN stays. */
INLINE dvec inverse_of_power(dvec power) { return (dvec)((UINT64_C(2046) << 52) - (lvec)power); }
INLINE dvec negated(dvec x) { return (dvec)((lvec)x ^ F64_SIGN); }

INLINE dvec blend(lvec mask, dvec yes, dvec no) {
    return (dvec)(((lvec)yes & mask) | ((lvec)no & ~mask));
}

/* 2^exponent of x, but no less than the accumulator's least normal. It is capped, so that
 * infinities can be scaled by it. */
INLINE dvec binade(dvec x, const emu_unit *unit) {
    dvec power = max_f64((dvec)((lvec)x & F64_EXPONENT), power_of_two(unit->sums_f16 ? -14 : -126));
    return min_f64(power, power_of_two(400));
}

/* x + y, rounded to odd. Rounding that to fewer bits gives the same as rounding the exact sum. */
INLINE dvec add_to_odd(dvec x, dvec y) {
    dvec negative = negated(x);
    KEEP_IN_REGISTER(negative); /* or a compiler might cancel the signs */
    dvec below = x + y, above = negated(negative - y);
    return blend(-((lvec)below & 1), below, above);
}

/* Round an exact sum to the accumulator's precision and range, as the unit does. */
INLINE dvec rounded_sum(dvec sum, const emu_unit *unit, int may_overflow) {
    dvec ulp = (dvec)((lvec)binade(sum, unit) - ((uint64_t)unit->result_bits << 52));
    dvec ulps = sum * inverse_of_power(ulp);
    sum = (unit->rounds_nearest ? nearest_f64(ulps) : truncate_f64(ulps)) * ulp;
    if (!may_overflow) return sum;
    lvec beyond = (lvec)((dvec)((lvec)sum & ~F64_SIGN) >= power_of_two(unit->sums_f16 ? 16 : 128));
    return blend(beyond, (dvec)(((lvec)sum & F64_SIGN) | F64_EXPONENT), sum);
}

INLINE ivec exponents_of(vec x, int least) {
    ivec zero = (uvec)x << 1 == 0, own = (ivec)((uvec)x << 1 >> 24) - 127;
    return (max_s32(own, splat(least)) & ~zero) | (splat(EXPONENT_OF_ZERO) & zero);
}

/* Convert one instruction's a to f64. This and load_exponents read whole vectors, so a's buffer
 * needs one vector of padding. */
INLINE void widen_a(double to[][EMU_MAX_UNIT_TERMS], const emu_strip *strip, ptrdiff_t h) {
    for (ptrdiff_t r = 0; r < strip->rows; r++)
        for (int t = 0; t < strip->unit.terms; t += LANES / 2) {
            dvec values = load_f64(strip->a + r * strip->a_pitch + h + t);
            memcpy(&to[r][t], &values, sizeof values);
        }
}

INLINE void widen_b(dvec to[][TILE_HALVES], const emu_strip *strip, const emu_word *b,
                    ptrdiff_t h, const int vectors) {
    for (int t = 0; t < strip->unit.terms; t++)
        UNROLL for (int half = 0; half < 2 * vectors; half++)
            to[t][half] = load_f64(b + (h + t) * strip->b_pitch + half * LANES / 2);
}

/* Extract one instruction's exponents as int16, and record whether a has an infinity. */
INLINE void load_exponents(general_tile *tile, const emu_strip *strip, const emu_word *b,
                           ptrdiff_t h, const int vectors) {
    for (int t = 0; t < strip->unit.terms; t += 2)
        UNROLL for (int v = 0; v < vectors; v++) {
            const emu_word *even = b + (h + t) * strip->b_pitch + v * LANES;
            uvec low = (uvec)exponents_of(vec_load(even), strip->unit.least_b);
            uvec high = (uvec)exponents_of(vec_load(even + strip->b_pitch), strip->unit.least_b);
            tile->b_exponents[t / 2][v] = (ivec)((low & 0xFFFFu) | high << 16);
        }
    ivec infinite = {0};
    for (ptrdiff_t r = 0; r < strip->rows; r++)
        for (int t = 0; t < strip->unit.terms; t += LANES) {
            vec values = vec_load(strip->a + r * strip->a_pitch + h + t);
            infinite |= (uvec)values << 1 == 0xFF000000u;
            short_lanes exponents =
                __builtin_convertvector(exponents_of(values, strip->unit.least_a), short_lanes);
            memcpy(&tile->a_exponents[r][t], &exponents, sizeof exponents);
        }
    tile->has_infinity = any(infinite);
}

INLINE void load_sums(dvec sums[][TILE_HALVES], const emu_strip *strip, ptrdiff_t lane,
                      const int vectors) {
    for (ptrdiff_t r = 0; r < strip->rows; r++)
        UNROLL for (int half = 0; half < 2 * vectors; half++) {
            const ptrdiff_t at = r * strip->in_pitch + lane + half * LANES / 2;
            sums[r][half] = broadcast_f64(0.0);
            if (strip->in) sums[r][half] = load_f64(strip->in + at);
        }
}

INLINE void store_sums(dvec sums[][TILE_HALVES], const emu_strip *strip, ptrdiff_t lane,
                       const int vectors) {
    for (ptrdiff_t r = 0; r < strip->rows; r++)
        UNROLL for (int half = 0; half < 2 * vectors; half++) {
            dvec sum = sums[r][half]; /* A matrix unit never returns -0. */
            store_f32(strip->out + r * strip->out_pitch + lane + half * LANES / 2,
                      (dvec)((lvec)sum & (lvec)(sum != 0.0)));
        }
}

/* Find each output's largest product exponent, from the int16 exponents in the tile. */
INLINE void max_exponents_s16(ivec tops[TILE_VECTORS], const general_tile *tile, ptrdiff_t row,
                              int terms, const int vectors) {
    UNROLL for (int v = 0; v < vectors; v++) tops[v] = (ivec)((shorts){0} + INT16_MIN);
    _Pragma("GCC unroll 4") for (int pair = 0; pair < terms / 2; pair++) {
        int32_t of_a;
        memcpy(&of_a, &tile->a_exponents[row][2 * pair], sizeof of_a);
        UNROLL for (int v = 0; v < vectors; v++) {
            shorts sums = (shorts)splat(of_a) + (shorts)tile->b_exponents[pair][v];
            tops[v] = max_s16(tops[v], (ivec)sums);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++)
        tops[v] = max_s16(tops[v], (ivec)((uvec)tops[v] << 16)) >> 16;
}

/* 2^E for each output, where E is the exponent to which the instruction aligns its products. */
INLINE void alignment_powers(dvec powers[TILE_HALVES], const general_tile *tile,
                             const emu_strip *strip, const emu_word *b_exponents, ptrdiff_t row,
                             ptrdiff_t h, const int vectors) {
    const ivec least = splat(strip->unit.least_exponent);
    ivec bytes[2][TILE_VECTORS], tops[TILE_VECTORS];
    if (tile->has_bytes) {
        max_exponents_s8(bytes, strip, b_exponents, row, h, 1, vectors);
        UNROLL for (int v = 0; v < vectors; v++)
            tops[v] = max_s32((bytes[0][v] >> 24) - 2 * BYTE_BIAS, least);
    } else {
        max_exponents_s16(tops, tile, row, strip->unit.terms, vectors);
        UNROLL for (int v = 0; v < vectors; v++) tops[v] = max_s32(tops[v], least);
    }
    UNROLL for (int half = 0; half < 2 * vectors; half++) {
        dvec sum = tile->sums[row][half];
        dvec of_sum = (dvec)((lvec)binade(sum, &strip->unit) & (lvec)(sum != 0.0));
        powers[half] = (dvec)((lvec)widen_half(tops[half / 2] + 1023, half % 2) << 52);
        if (!strip->unit.adds_late) powers[half] = max_f64(powers[half], of_sum);
    }
}

/* Split b into its positive and negative parts. Truncating a product is flooring its magnitude, so
 * positive and negative products are accumulated in separate totals. */
INLINE void split_by_sign(general_tile *tile, const emu_strip *strip, const emu_word *b,
                          ptrdiff_t h, const int vectors) {
    for (ptrdiff_t r = 0; r < strip->rows; r++)
        for (int t = 0; t < strip->unit.terms; t += LANES) {
            ivec signs = (ivec)vec_load(strip->a + r * strip->a_pitch + h + t) >> 31;
            vec_store((emu_word *)&tile->a_signs[r][t], (vec)(signs & (int)sizeof tile->b[0]));
        }
    for (int t = 0; t < strip->unit.terms; t++)
        UNROLL for (int half = 0; half < 2 * vectors; half++) {
            dvec value = load_f64(b + (h + t) * strip->b_pitch + half * LANES / 2);
            tile->b[0][t][half] = positive_part(value);
            tile->b[1][t][half] = positive_part(negated(value));
        }
}

/* Handle a row of a that has an infinity, and return whether it has. The usual path would multiply
 * it by the zero half of a split b, and get NaN. No sum stays finite, so none is truncated. */
INLINE int adds_infinity(general_tile *tile, const emu_strip *strip, ptrdiff_t row, int vectors) {
    int found = 0;
    for (int t = 0; t < strip->unit.terms; t++) found |= __builtin_isinf(tile->a[row][t]);
    for (int t = 0; found && t < strip->unit.terms; t++)
        for (int half = 0; half < 2 * vectors; half++)
            tile->sums[row][half] += tile->a[row][t] * (tile->b[0][t][half] - tile->b[1][t][half]);
    return found;
}

/* Run the instruction at k index h on one row of the tile. */
INLINE void general_instruction(general_tile *tile, const emu_strip *strip,
                                const emu_word *b_exponents, ptrdiff_t row, ptrdiff_t h,
                                const int vectors, const int floors) {
    const emu_unit *unit = &strip->unit;
    dvec plus[TILE_HALVES], minus[TILE_HALVES];
    if (!floors && tile->has_infinity && adds_infinity(tile, strip, row, vectors)) return;
    alignment_powers(minus, tile, strip, b_exponents, row, h, vectors);
    UNROLL for (int half = 0; half < 2 * vectors; half++) {
        const uint64_t to_offset = (uint64_t)(2 * (52 - unit->fraction_bits) + 1) << 51;
        dvec offset = (dvec)((lvec)minus[half] + to_offset), entering = {0};
        if (!unit->adds_late) entering = tile->sums[row][half];
        plus[half] = minus[half] = offset;
        if (floors) plus[half] += entering;
        else plus[half] += positive_part(entering), minus[half] += positive_part(negated(entering));
    }
    _Pragma("GCC unroll 2") for (ptrdiff_t t = 0; t < unit->terms; t++) {
        const size_t sign_offset = floors ? 0 : tile->a_signs[row][t];
        const dvec *same_sign = (const dvec *)((const char *)tile->b[0][t] + sign_offset);
        const dvec *other_sign = (const dvec *)((const char *)tile->b[1][t] - sign_offset);
        /* Keep both pointers in registers. Otherwise each load recomputes its address. */
        __asm__("" : "+r"(same_sign), "+r"(other_sign));
        dvec a_value = broadcast_f64(tile->a[row][t]);
        if (!floors) a_value = (dvec)((lvec)a_value & ~F64_SIGN);
        UNROLL for (int half = 0; half < 2 * vectors; half++) {
            plus[half] = fma_f64(a_value, same_sign[half], plus[half]);
            if (!floors) minus[half] = fma_f64(a_value, other_sign[half], minus[half]);
        }
    }
    UNROLL for (int half = 0; half < 2 * vectors; half++) {
        dvec sum = plus[half] - minus[half];
        if (unit->adds_late) sum = add_to_odd(sum, tile->sums[row][half]);
        tile->sums[row][half] = rounded_sum(sum, unit, tile->may_overflow);
    }
}

INLINE void general_lanes(const emu_strip strip, ptrdiff_t lane, const int vectors,
                          const int floors) {
    const ptrdiff_t panel = lane / TILE_LANES, within = lane % TILE_LANES;
    const emu_word *b = strip.b + panel * strip.b_panel + within;
    const emu_word *exponents = strip.b_exponents + panel * strip.exponents_panel + within;
    general_tile tile;
    tile.has_bytes =
        strip.in_fast_range && (strip.unit.adds_late || strip.unit.least_exponent >= NO_PRODUCT);
    tile.may_overflow = !strip.in_fast_range || strip.unit.sums_f16 || !sums_in_range(&strip, lane,
                                                                                      vectors);
    tile.has_infinity = 0;
    load_sums(tile.sums, &strip, lane, vectors);
    for (ptrdiff_t h = 0; h < strip.depth; h += strip.unit.terms) {
        widen_a(tile.a, &strip, h);
        if (floors) widen_b(tile.b[0], &strip, b, h, vectors);
        else split_by_sign(&tile, &strip, b, h, vectors);
        if (!tile.has_bytes) load_exponents(&tile, &strip, b, h, vectors);
        for (ptrdiff_t r = 0; r < strip.rows; r++)
            general_instruction(&tile, &strip, exponents, r, h, vectors, floors);
    }
    store_sums(tile.sums, &strip, lane, vectors);
}

/* The general kernel, specialised for tensor cores on values outside the fast range. The
 * assignments tell the compiler what `suits_int32` found, so it drops other units' branches. */
KERNEL void multiply_out_of_range(const emu_strip *given, ptrdiff_t lane) {
    emu_strip strip = *given;
    strip.in_fast_range = 0;
    strip.unit.adds_late = strip.unit.rounds_nearest = strip.unit.sums_f16 = 0;
    general_lanes(strip, lane, TILE_VECTORS, 0);
}

KERNEL void multiply_general(const emu_strip *strip, ptrdiff_t lane, ptrdiff_t vectors) {
    const int is_whole = vectors == TILE_VECTORS;
    if (is_whole && !strip->in_fast_range && suits_int32(&strip->unit)) multiply_out_of_range(strip,
                                                                                              lane);
    else if (is_whole && strip->unit.floors) general_lanes(*strip, lane, TILE_VECTORS, 1);
    else if (is_whole) general_lanes(*strip, lane, TILE_VECTORS, 0);
    else for (ptrdiff_t v = 0; v < vectors; v++)
        if (strip->unit.floors) general_lanes(*strip, lane + v * LANES, 1, 1);
        else general_lanes(*strip, lane + v * LANES, 1, 0);
}
