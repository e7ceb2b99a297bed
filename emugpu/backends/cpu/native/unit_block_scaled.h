/* The vector kernel for the block-scaled instructions of numerics/block_scaled.h. It builds on
 * unit_general.h, in whose f64 lanes every scaled product is exact. */

/* Each packed word holds an element in its high bits and that element's scale in its low bits. */
INLINE vec elements_of(vec words) { return (vec)((uvec)words & ~EMU_SCALE_BITS); }
INLINE vec scales_of(vec words) { return (vec)((uvec)words << EMU_SCALE_SHIFT); }

INLINE dvec widened(vec x, const int half) {
    return load_f64((const emu_word *)&x + half * LANES / 2);
}

INLINE dvec scaled_values(vec words, const int half) {
    return widened(elements_of(words), half) * widened(scales_of(words), half);
}

INLINE ivec scale_exponents(vec words, const emu_unit *unit) {
    uvec doubled = (uvec)scales_of(words) << 1;
    ivec zero = doubled == 0, own = max_s32((ivec)(doubled >> 24) - 127, splat(unit->least_scale));
    return (own & ~zero) | (splat(EXPONENT_OF_ZERO) & zero);
}

INLINE ivec scaled_exponents(vec words, int least, const emu_unit *unit) {
    return exponents_of(elements_of(words), least) + scale_exponents(words, unit);
}

/* Does the work of widen_a, split_by_sign and load_exponents, with the scales multiplied in. */
INLINE void load_scaled_block(general_tile *tile, const emu_strip *strip, const emu_word *b,
                              ptrdiff_t h, const int vectors) {
    const emu_unit *unit = &strip->unit;
    for (int t = 0; t < unit->terms; t++)
        UNROLL for (int v = 0; v < vectors; v++) {
            vec words = vec_load(b + (h + t) * strip->b_pitch + v * LANES);
            uvec exponents = (uvec)scaled_exponents(words, unit->least_b, unit);
            ivec *pair = &tile->b_exponents[t / 2][v];
            *pair = t % 2 ? *pair | (ivec)(exponents << 16) : (ivec)(exponents & 0xFFFFu);
            UNROLL for (int half = 0; half < 2; half++) {
                dvec value = scaled_values(words, half);
                tile->b[0][t][2 * v + half] = positive_part(value);
                tile->b[1][t][2 * v + half] = positive_part(negated(value));
            }
        }
    ivec infinite = {0};
    for (ptrdiff_t r = 0; r < strip->rows; r++)
        for (int t = 0; t < unit->terms; t += LANES) {
            vec words = vec_load(strip->a + r * strip->a_pitch + h + t);
            infinite |= (uvec)elements_of(words) << 1 == 0xFF000000u;
            dvec values[2] = {scaled_values(words, 0), scaled_values(words, 1)};
            memcpy(&tile->a[r][t], values, sizeof values);
            ivec parts = (ivec)words >> 31 & (int)sizeof tile->b[0];
            memcpy(&tile->a_signs[r][t], &parts, sizeof parts);
            short_lanes exponents =
                __builtin_convertvector(scaled_exponents(words, unit->least_a, unit), short_lanes);
            memcpy(&tile->a_exponents[r][t], &exponents, sizeof exponents);
        }
    tile->has_infinity = any(infinite);
}

/* MXFP8: each product is aligned and truncated separately, as in a unit without scales. */
INLINE void mxfp8_lanes(const emu_strip strip, ptrdiff_t lane, const int vectors) {
    const emu_word *b = strip.b + lane / TILE_LANES * strip.b_panel + lane % TILE_LANES;
    general_tile tile;
    tile.has_bytes = 0, tile.may_overflow = 1;
    load_sums(tile.sums, &strip, lane, vectors);
    for (ptrdiff_t h = 0; h < strip.depth; h += strip.unit.terms) {
        load_scaled_block(&tile, &strip, b, h, vectors);
        for (ptrdiff_t r = 0; r < strip.rows; r++) general_instruction(&tile, &strip, NULL, r, h,
                                                                       vectors, 0);
    }
    store_sums(tile.sums, &strip, lane, vectors);
}

enum { FP4_RUN = 16, FP4_RUNS = EMU_MAX_SCALED_TERMS / FP4_RUN };

/* Run one fp4 instruction on one row and one vector. Each run of 16 products sums exactly in f32,
 * and is then scaled, aligned and truncated as a whole. */
INLINE void fp4_instruction(dvec sums[2], const emu_word *a, const emu_word *b,
                            const emu_strip *strip) {
    const emu_unit *unit = &strip->unit;
    dvec run_sums[FP4_RUNS][2];
    ivec top = splat(unit->least_exponent);
    UNROLL for (int run = 0; run < FP4_RUNS; run++) {
        const int first = run * FP4_RUN;
        vec sum = {0}, a_word = vec_broadcast(a[first]);
        vec b_word = vec_load(b + first * strip->b_pitch);
        uvec any_product = {0};
        UNROLL for (int t = first; t < first + FP4_RUN; t++) {
            vec product =
                elements_of(vec_broadcast(a[t])) * elements_of(vec_load(b + t * strip->b_pitch));
            sum += product;
            any_product |= (uvec)product;
        }
        ivec exponents = scale_exponents(a_word, unit) + scale_exponents(b_word, unit);
        ivec counts = any_product << 1 != 0;
        top = max_s32(top, (exponents & counts) | (top & ~counts));
        UNROLL for (int half = 0; half < 2; half++)
            run_sums[run][half] = widened(sum, half) * widened(scales_of(a_word), half) *
                               widened(scales_of(b_word), half);
    }
    UNROLL for (int half = 0; half < 2; half++) {
        dvec of_sum = (dvec)((lvec)binade(sums[half], unit) & (lvec)(sums[half] != 0.0));
        dvec power = max_f64((dvec)((lvec)widen_half(top + 1023, half) << 52), of_sum);
        dvec ulp = power * power_of_two(-unit->fraction_bits), inverse = inverse_of_power(ulp);
        dvec total = truncate_f64(sums[half] * inverse);
        UNROLL for (int run = 0; run < FP4_RUNS; run++)
            total += truncate_f64(run_sums[run][half] * inverse);
        sums[half] = rounded_sum(total * ulp, unit, 1);
    }
}

KERNEL void multiply_fp4(const emu_strip *given, ptrdiff_t lane) {
    const emu_strip strip = *given;
    const emu_word *b = strip.b + lane / TILE_LANES * strip.b_panel + lane % TILE_LANES;
    dvec sums[EMU_STRIP_ROWS][TILE_HALVES];
    load_sums(sums, &strip, lane, 1);
    for (ptrdiff_t h = 0; h < strip.depth; h += EMU_MAX_SCALED_TERMS)
        for (ptrdiff_t r = 0; r < strip.rows; r++)
            fp4_instruction(sums[r], strip.a + r * strip.a_pitch + h, b + h * strip.b_pitch,
                            &strip);
    store_sums(sums, &strip, lane, 1);
}

KERNEL void multiply_block_scaled(const emu_strip *strip, ptrdiff_t lane, ptrdiff_t vectors) {
    const int is_fp4 = strip->unit.exact_run == FP4_RUN;
    if (!is_fp4 && vectors == TILE_VECTORS) mxfp8_lanes(*strip, lane, TILE_VECTORS);
    else for (ptrdiff_t v = 0; v < vectors; v++)
        if (is_fp4) multiply_fp4(strip, lane + v * LANES);
        else mxfp8_lanes(*strip, lane + v * LANES, 1);
}
