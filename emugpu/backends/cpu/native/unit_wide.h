/* Any matrix unit on any values, in f64 lanes. An isa_*.c file includes it.
 *
 * Products and their cut sums are exact in f64, and infinities and NaN pass through as they
 * should. It all runs while the CPU rounds down. A fused multiply-add onto an offset, whose last
 * place is the unit's, is then a cut to the floor.
 */

#define TILE_HALVES (2 * TILE_VECTORS)
#define F64_SIGN UINT64_C(0x8000000000000000)
#define F64_EXPONENT UINT64_C(0x7FF0000000000000)
enum { EXPONENT_OF_ZERO = -1000 };

typedef uint64_t lvec __attribute__((vector_size(4 * LANES)));

typedef struct {
    dvec sums[EMU_STRIP_ROWS][TILE_HALVES];
    /* One block's factors, and their exponents where bytes cannot hold them. */
    dvec b[EMU_MAX_UNIT_TERMS][TILE_HALVES];
    double a[EMU_STRIP_ROWS][EMU_MAX_UNIT_TERMS];
    ivec b_exponents[EMU_MAX_UNIT_TERMS][TILE_VECTORS];
    int32_t a_exponents[EMU_STRIP_ROWS][EMU_MAX_UNIT_TERMS];
    int has_bytes, may_overflow;
} wide_tile;

INLINE dvec power_of_two(int exponent) { return (dvec)((lvec){0} + ((uint64_t)(exponent + 1023) << 52)); }
INLINE dvec inverse_of_power(dvec power) { return (dvec)((UINT64_C(2046) << 52) - (lvec)power); }
INLINE dvec negated(dvec x) { return (dvec)((lvec)x ^ F64_SIGN); }
INLINE dvec either(lvec mask, dvec yes, dvec no) { return (dvec)(((lvec)yes & mask) | ((lvec)no & ~mask)); }

/* The power of two that the sum's type gives x. It is finite, so that infinities can be scaled. */
INLINE dvec binade(dvec x, const emu_unit *unit) {
    dvec power = max_f64((dvec)((lvec)x & F64_EXPONENT), power_of_two(unit->sums_f16 ? -14 : -126));
    return min_f64(power, power_of_two(400));
}

/* Of the exact sum's two neighbours the odd one, which rounds just as that sum would. */
INLINE dvec add_to_odd(dvec x, dvec y) {
    dvec negative = negated(x);
    KEEP_IN_REGISTER(negative); /* or a compiler might cancel the signs */
    dvec below = x + y, above = negated(negative - y);
    return either(-((lvec)below & 1), below, above);
}

INLINE dvec rounded_sum(dvec sum, const emu_unit *unit, int may_overflow) {
    dvec last_place = (dvec)((lvec)binade(sum, unit) - ((uint64_t)unit->result_bits << 52));
    dvec places = sum * inverse_of_power(last_place);
    sum = (unit->rounds_nearest ? nearest_f64(places) : truncate_f64(places)) * last_place;
    if (!may_overflow) return sum;
    lvec beyond = (lvec)((dvec)((lvec)sum & ~F64_SIGN) >= power_of_two(unit->sums_f16 ? 16 : 128));
    return either(beyond, (dvec)(((lvec)sum & F64_SIGN) | F64_EXPONENT), sum);
}

INLINE ivec exponents_of(vec x, int least) {
    ivec zero = (uvec)x << 1 == 0, own = (ivec)((uvec)x << 1 >> 24) - 127;
    return (max_s32(own, splat(least)) & ~zero) | (splat(EXPONENT_OF_ZERO) & zero);
}

/* This and note_block read a in whole vectors, so its buffer must have one to spare. */
INLINE void widen_rows(double to[][EMU_MAX_UNIT_TERMS], const emu_strip *strip, ptrdiff_t h) {
    for (ptrdiff_t r = 0; r < strip->rows; r++)
        for (int t = 0; t < strip->unit.terms; t += LANES / 2) {
            dvec terms = load_f64(strip->a + r * strip->a_pitch + h + t);
            memcpy(&to[r][t], &terms, sizeof terms);
        }
}

INLINE void widen_terms(dvec to[][TILE_HALVES], const emu_strip *strip, const emu_word *b,
                        ptrdiff_t h, const int vectors) {
    for (int t = 0; t < strip->unit.terms; t++)
        UNROLL for (int half = 0; half < 2 * vectors; half++)
            to[t][half] = load_f64(b + (h + t) * strip->b_pitch + half * LANES / 2);
}

INLINE void note_block(wide_tile *tile, const emu_strip *strip, const emu_word *b, ptrdiff_t h,
                       const int vectors) {
    for (int t = 0; t < strip->unit.terms; t++)
        UNROLL for (int v = 0; v < vectors; v++) {
            vec terms = vec_load(b + (h + t) * strip->b_pitch + v * LANES);
            tile->b_exponents[t][v] = exponents_of(terms, strip->unit.least_b);
        }
    for (ptrdiff_t r = 0; r < strip->rows; r++)
        for (int t = 0; t < strip->unit.terms; t += LANES) {
            vec terms = vec_load(strip->a + r * strip->a_pitch + h + t);
            vec_store((emu_word *)&tile->a_exponents[r][t],
                      (vec)exponents_of(terms, strip->unit.least_a));
        }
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
            dvec sum = sums[r][half]; /* A unit's zero has no sign. */
            store_f32(strip->out + r * strip->out_pitch + lane + half * LANES / 2,
                      (dvec)((lvec)sum & (lvec)(sum != 0.0)));
        }
}

/* 2^E for each output. */
INLINE void top_powers(dvec powers[2][TILE_HALVES], const wide_tile *tile, const emu_strip *strip,
                       const emu_word *b_exponents, ptrdiff_t row, ptrdiff_t h, const int rows,
                       const int vectors) {
    ivec tops[2][TILE_VECTORS];
    if (tile->has_bytes) top_bytes(tops, strip, b_exponents, row, h, rows, vectors);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) {
            ivec least = splat(strip->unit.least_exponent);
            tops[r][v] = tile->has_bytes ? max_s32((tops[r][v] >> 24) - 2 * BYTE_BIAS, least) : least;
        }
    for (int t = 0; !tile->has_bytes && t < strip->unit.terms; t++)
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < vectors; v++)
                tops[r][v] = max_s32(tops[r][v], tile->b_exponents[t][v] + tile->a_exponents[row + r][t]);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int half = 0; half < 2 * vectors; half++) {
            dvec power = (dvec)((lvec)widen_half(tops[r][half / 2] + 1023, half % 2) << 52);
            if (!strip->unit.adds_late) {
                dvec sum = tile->sums[row + r][half];
                power = max_f64(power, (dvec)((lvec)binade(sum, &strip->unit) & (lvec)(sum != 0.0)));
            }
            powers[r][half] = power;
        }
}

INLINE void wide_block(wide_tile *tile, const emu_strip *strip, const emu_word *b_exponents,
                       ptrdiff_t row, ptrdiff_t h, const int rows, const int vectors,
                       const int floors) {
    const emu_unit *unit = &strip->unit;
    /* A guide is the offset of a cut to the floor, or the scale of a cut towards zero. */
    dvec guides[2][TILE_HALVES], totals[2][TILE_HALVES];
    top_powers(guides, tile, strip, b_exponents, row, h, rows, vectors);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int half = 0; half < 2 * vectors; half++) {
            lvec last_place = (lvec)guides[r][half] - ((uint64_t)unit->fraction_bits << 52);
            dvec guide = floors ? (dvec)(last_place + (UINT64_C(105) << 51))
                                : inverse_of_power((dvec)last_place);
            dvec entering = tile->sums[row + r][half];
            if (unit->adds_late) entering = (dvec){0};
            if (floors) totals[r][half] = guide + entering;
            else totals[r][half] = truncate_f64(entering * guide);
            guides[r][half] = guide;
        }
    _Pragma("GCC unroll 2") for (int t = 0; t < unit->terms; t++)
        UNROLL for (int r = 0; r < rows; r++) {
            dvec factor = broadcast_f64(tile->a[row + r][t]);
            UNROLL for (int half = 0; half < 2 * vectors; half++)
                if (floors) totals[r][half] = fma_f64(factor, tile->b[t][half], totals[r][half]);
                else totals[r][half] += truncate_f64(factor * tile->b[t][half] * guides[r][half]);
        }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int half = 0; half < 2 * vectors; half++) {
            dvec sum = floors ? totals[r][half] - guides[r][half]
                              : totals[r][half] * inverse_of_power(guides[r][half]);
            if (unit->adds_late) sum = add_to_odd(sum, tile->sums[row + r][half]);
            tile->sums[row + r][half] = rounded_sum(sum, unit, tile->may_overflow);
        }
}

INLINE void wide_lanes(const emu_strip strip, ptrdiff_t lane, const int vectors, const int floors) {
    const ptrdiff_t panel = lane / TILE_LANES, within = lane % TILE_LANES;
    const emu_word *b = strip.b + panel * strip.b_panel + within;
    const emu_word *exponents = strip.b_exponents + panel * strip.exponents_panel + within;
    wide_tile tile;
    tile.has_bytes =
        strip.tame && (strip.unit.adds_late || strip.unit.least_exponent >= NO_PRODUCT);
    tile.may_overflow = !strip.tame || strip.unit.sums_f16;
    load_sums(tile.sums, &strip, lane, vectors);
    for (ptrdiff_t h = 0; h < strip.depth; h += strip.unit.terms) {
        widen_rows(tile.a, &strip, h);
        widen_terms(tile.b, &strip, b, h, vectors);
        if (!tile.has_bytes) note_block(&tile, &strip, b, h, vectors);
        ptrdiff_t r = 0;
        for (; floors && r + 2 <= strip.rows; r += 2)
            wide_block(&tile, &strip, exponents, r, h, 2, vectors, floors);
        for (; r < strip.rows; r++) wide_block(&tile, &strip, exponents, r, h, 1, vectors, floors);
    }
    store_sums(tile.sums, &strip, lane, vectors);
}

KERNEL void multiply_wide(const emu_strip *strip, ptrdiff_t lane, ptrdiff_t vectors) {
    if (vectors == TILE_VECTORS && strip->unit.floors) wide_lanes(*strip, lane, TILE_VECTORS, 1);
    else if (vectors == TILE_VECTORS) wide_lanes(*strip, lane, TILE_VECTORS, 0);
    else for (ptrdiff_t v = 0; v < vectors; v++)
        if (strip->unit.floors) wide_lanes(*strip, lane + v * LANES, 1, 1);
        else wide_lanes(*strip, lane + v * LANES, 1, 0);
}
