/* The instructions of numerics/block_scaled.h, in the f64 lanes of unit_wide.h, where every scaled
 * product is exact. An isa_*.c file includes it. */

INLINE vec factors_of(vec staged) { return (vec)((uvec)staged & ~EMU_SCALE_BITS); }
INLINE vec scales_of(vec staged) { return (vec)((uvec)staged << EMU_SCALE_SHIFT); }

INLINE dvec widened(vec x, const int half) {
    return load_f64((const emu_word *)&x + half * LANES / 2);
}

INLINE dvec scaled_values(vec staged, const int half) {
    return widened(factors_of(staged), half) * widened(scales_of(staged), half);
}

INLINE ivec scale_exponents(vec staged, const emu_unit *unit) {
    uvec doubled = (uvec)scales_of(staged) << 1;
    ivec zero = doubled == 0, own = max_s32((ivec)(doubled >> 24) - 127, splat(unit->least_scale));
    return (own & ~zero) | (splat(EXPONENT_OF_ZERO) & zero);
}

INLINE ivec scaled_exponents(vec staged, int least, const emu_unit *unit) {
    return exponents_of(factors_of(staged), least) + scale_exponents(staged, unit);
}

/* What widen_rows, split_terms and note_block do, with the scales multiplied in. */
INLINE void load_scaled_block(wide_tile *tile, const emu_strip *strip, const emu_word *b,
                              ptrdiff_t h, const int vectors) {
    const emu_unit *unit = &strip->unit;
    for (int t = 0; t < unit->terms; t++)
        UNROLL for (int v = 0; v < vectors; v++) {
            vec staged = vec_load(b + (h + t) * strip->b_pitch + v * LANES);
            uvec exponents = (uvec)scaled_exponents(staged, unit->least_b, unit);
            ivec *pair = &tile->b_exponents[t / 2][v];
            *pair = t % 2 ? *pair | (ivec)(exponents << 16) : (ivec)(exponents & 0xFFFFu);
            UNROLL for (int half = 0; half < 2; half++) {
                dvec term = scaled_values(staged, half);
                tile->b[0][t][2 * v + half] = positive_part(term);
                tile->b[1][t][2 * v + half] = positive_part(negated(term));
            }
        }
    ivec infinite = {0};
    for (ptrdiff_t r = 0; r < strip->rows; r++)
        for (int t = 0; t < unit->terms; t += LANES) {
            vec staged = vec_load(strip->a + r * strip->a_pitch + h + t);
            infinite |= (uvec)factors_of(staged) << 1 == 0xFF000000u;
            dvec terms[2] = {scaled_values(staged, 0), scaled_values(staged, 1)};
            memcpy(&tile->a[r][t], terms, sizeof terms);
            ivec parts = (ivec)staged >> 31 & (int)sizeof tile->b[0];
            memcpy(&tile->a_parts[r][t], &parts, sizeof parts);
            short_lanes exponents =
                __builtin_convertvector(scaled_exponents(staged, unit->least_a, unit), short_lanes);
            memcpy(&tile->a_exponents[r][t], &exponents, sizeof exponents);
        }
    tile->has_infinity = any(infinite);
}

/* MXFP8: each product is a term of its own, as in a unit without scales. */
INLINE void scaled_products(const emu_strip strip, ptrdiff_t lane, const int vectors) {
    const emu_word *b = strip.b + lane / TILE_LANES * strip.b_panel + lane % TILE_LANES;
    wide_tile tile;
    tile.has_bytes = 0, tile.may_overflow = 1;
    load_sums(tile.sums, &strip, lane, vectors);
    for (ptrdiff_t h = 0; h < strip.depth; h += strip.unit.terms) {
        load_scaled_block(&tile, &strip, b, h, vectors);
        for (ptrdiff_t r = 0; r < strip.rows; r++) wide_block(&tile, &strip, NULL, r, h, vectors, 0);
    }
    store_sums(tile.sums, &strip, lane, vectors);
}

enum { FP4_RUN = 16, FP4_RUNS = EMU_MAX_SCALED_TERMS / FP4_RUN };

/* One row and one vector of an fp4 instruction. A run's sum is exact in f32. */
INLINE void scaled_runs(dvec sums[2], const emu_word *a, const emu_word *b, const emu_strip *strip) {
    const emu_unit *unit = &strip->unit;
    dvec terms[FP4_RUNS][2];
    ivec top = splat(unit->least_exponent);
    UNROLL for (int run = 0; run < FP4_RUNS; run++) {
        const int first = run * FP4_RUN;
        vec sum = {0}, ours = vec_broadcast(a[first]), theirs = vec_load(b + first * strip->b_pitch);
        uvec any_product = {0};
        UNROLL for (int t = first; t < first + FP4_RUN; t++) {
            vec product =
                factors_of(vec_broadcast(a[t])) * factors_of(vec_load(b + t * strip->b_pitch));
            sum += product;
            any_product |= (uvec)product;
        }
        ivec exponents = scale_exponents(ours, unit) + scale_exponents(theirs, unit);
        ivec counts = any_product << 1 != 0;
        top = max_s32(top, (exponents & counts) | (top & ~counts));
        UNROLL for (int half = 0; half < 2; half++)
            terms[run][half] = widened(sum, half) * widened(scales_of(ours), half) *
                               widened(scales_of(theirs), half);
    }
    UNROLL for (int half = 0; half < 2; half++) {
        dvec of_sum = (dvec)((lvec)binade(sums[half], unit) & (lvec)(sums[half] != 0.0));
        dvec power = max_f64((dvec)((lvec)widen_half(top + 1023, half) << 52), of_sum);
        dvec place = power * power_of_two(-unit->fraction_bits), inverse = inverse_of_power(place);
        dvec total = truncate_f64(sums[half] * inverse);
        UNROLL for (int run = 0; run < FP4_RUNS; run++)
            total += truncate_f64(terms[run][half] * inverse);
        sums[half] = rounded_sum(total * place, unit, 1);
    }
}

KERNEL void multiply_scaled_runs(const emu_strip *given, ptrdiff_t lane) {
    const emu_strip strip = *given;
    const emu_word *b = strip.b + lane / TILE_LANES * strip.b_panel + lane % TILE_LANES;
    dvec sums[EMU_STRIP_ROWS][TILE_HALVES];
    load_sums(sums, &strip, lane, 1);
    for (ptrdiff_t h = 0; h < strip.depth; h += EMU_MAX_SCALED_TERMS)
        for (ptrdiff_t r = 0; r < strip.rows; r++)
            scaled_runs(sums[r], strip.a + r * strip.a_pitch + h, b + h * strip.b_pitch, &strip);
    store_sums(sums, &strip, lane, 1);
}

KERNEL void multiply_block_scaled(const emu_strip *strip, ptrdiff_t lane, ptrdiff_t vectors) {
    const int has_runs = strip->unit.exact_run == FP4_RUN;
    if (!has_runs && vectors == TILE_VECTORS) scaled_products(*strip, lane, TILE_VECTORS);
    else for (ptrdiff_t v = 0; v < vectors; v++)
        if (has_runs) multiply_scaled_runs(strip, lane + v * LANES);
        else scaled_products(*strip, lane + v * LANES, 1);
}
