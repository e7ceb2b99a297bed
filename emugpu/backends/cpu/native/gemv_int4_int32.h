/* One row by 4-bit weights on NVIDIA's tensor cores, by the method of unit_int32.h. The factor that
 * aligns an instruction's products goes into the scale, so the weights are made already aligned. */

/* Convert to f32 towards zero, though the CPU is rounding to nearest. */
INLINE vec truncated_to_f32(ivec x) {
    const uvec nearest = (uvec)vec_from_integers(x);
    const uvec excess = (uvec)vec_truncate((vec)nearest) - (uvec)x, sign = (uvec)(x >> 31);
    return (vec)(nearest - ((sign - (excess ^ sign)) >> 31));
}

/* Run `count` instructions on the tile's sums. Returns 0 if they may be wrong. */
INLINE int int4_int32(int4_tile *tile, const int4_terms *a, size_t count, const emu_unit *unit,
                      const int by_rows, const int rounding) {
    const uint32_t limit = safe_total(unit), fraction = (uint32_t)unit->fraction_bits << 23;
    uvec peak = {0}, least = (uvec)splat(-1), most = {0};
    UNROLL for (int v = 0; v < 2; v++)
        least = min_magnitude(least, tile->sums[v]), most = max_u32(most, (uvec)tile->sums[v] << 1);
    for (size_t i = 0; i < count; i++) {
        vec d[INT4_TERMS][2], largest[2] = {0}, scales[2];
        uvec ulps[2], totals[2];
        prefetch_codes(tile, i, by_rows);
        UNROLL for (int t = 0; t < INT4_TERMS; t++)
            UNROLL for (int v = 0; v < 2; v++) {
                d[t][v] = shifted_differences(tile, i, t, v, by_rows);
                largest[v] = max_magnitude(largest[v], d[t][v] * a[i].powers[t]);
            }
        UNROLL for (int v = 0; v < 2; v++) {
            const uvec top = top_power(largest[v], tile->scales[v], rounding);
            ulps[v] = max_u32(top, (uvec)tile->sums[v] & F32_EXPONENT) - fraction;
            scales[v] = scale_in_ulps(tile->scales[v], largest[v], ulps[v]);
            totals[v] = (uvec)vec_truncate(tile->sums[v] * (vec)((254u << 23) - ulps[v]));
        }
        UNROLL for (int t = 0; t < INT4_TERMS; t++)
            UNROLL for (int v = 0; v < 2; v++) {
                const vec weights = round_product(d[t][v], scales[v], rounding, 0);
                totals[v] += (uvec)vec_truncate(a[i].high[t] * weights);
                KEEP_IN_REGISTER(totals[v]);
            }
        UNROLL for (int v = 0; v < 2; v++) {
            peak = max_u32(peak, totals[v] + limit);
            tile->sums[v] = truncated_to_f32((ivec)totals[v]) * (vec)ulps[v];
        }
    }
    return !any((peak > 2 * limit) | is_below(least, NO_PRODUCT) | (most >= (127u + 100) << 24));
}
