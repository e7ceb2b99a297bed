/* One row by 4-bit weights on DPAS, in f32 lanes.
 *
 * Let E be the largest exponent of an instruction's a, and S that of a lane's scale. Each a is
 * split into a high part, which is a multiple of 2^(E - 14), and a low part that is usually zero.
 * An f16 weight is a multiple of 2^(S - 10), and below 2^(S + 5). So the unit floors products at
 * 2^(E + S - 24) or lower, and drops nothing from a high part's product. Those products sum to
 *
 *     scale * sum(high * d) + sum(high * (weight - d * scale))
 *
 * and each of these two sums is exact in 24 bits. bf16 weights are coarser and have larger errors,
 * so their high parts are multiples of 2^(E - 13). Only the low parts' products are floored. The
 * few additions that are nearly always exact, but not provably so, are checked.
 */

/* An instruction's sum of products is `total + rest`. `largest` is for `top_power`. */
typedef struct { vec total, rest, largest; } dpas_sum;

/* x + y. If that is inexact, it sets some bit of `inexact` other than the sign. */
INLINE vec checked_sum(vec x, vec y, uvec *inexact) {
    const vec sum = x + y;
    *inexact |= ((uvec)(sum - x) ^ (uvec)y) | ((uvec)(sum - y) ^ (uvec)x);
    return sum;
}

INLINE void sum_high_parts(dpas_sum to[2], const int4_tile *tile, const int4_terms *a, size_t i,
                           const int by_rows, const int rounding, const int has_low) {
    vec of_d[2] = {0}, of_errors[2] = {0}, largest[2] = {0};
    UNROLL for (int t = 0; t < INT4_TERMS; t++)
        UNROLL for (int v = 0; v < 2; v++) {
            const vec d = shifted_differences(tile, i, t, v, by_rows);
            const vec high = vec_broadcast(a->high[t]);
            of_d[v] = madd_f32(high, d, of_d[v]);
            of_errors[v] =
                madd_f32(high, round_product(d, tile->scales[v], rounding, 1), of_errors[v]);
            KEEP_IN_REGISTER(of_d[v]);
            KEEP_IN_REGISTER(of_errors[v]);
            if (!has_low) continue;
            largest[v] = max_magnitude(largest[v], d * a->powers[t]);
            KEEP_IN_REGISTER(largest[v]);
        }
    UNROLL for (int v = 0; v < 2; v++) {
        const vec total = madd_f32(of_d[v], tile->scales[v], of_errors[v]);
        to[v].total = total, to[v].rest = madd_f32(of_d[v], tile->scales[v], -total) + of_errors[v];
        if (has_low) to[v].largest = largest[v];
    }
}

/* Add the low parts' floored products. Their sum in ulps is exact while `peak` is below 2^24. */
INLINE void add_low_parts(dpas_sum to[2], const int4_tile *tile, const int4_terms *a, size_t i,
                          uvec *inexact, vec *peak, const int by_rows, const int rounding) {
    vec floored[2] = {0}, ulps[2], scales[2];
    UNROLL for (int v = 0; v < 2; v++) {
        ulps[v] = (vec)(top_power(to[v].largest, tile->scales[v], rounding) - (28u << 23));
        scales[v] = scale_in_ulps(tile->scales[v], to[v].largest, (uvec)ulps[v]);
    }
    for (uint32_t left = a->has_low; left; left &= left - 1)
        UNROLL for (int v = 0; v < 2; v++) {
            const int t = __builtin_ctz(left);
            const vec d = differences(tile, i * INT4_TERMS + t, v, by_rows);
            floored[v] += vec_floor(a->low[t] * round_product(d, scales[v], rounding, 0));
            *peak = max_magnitude(*peak, floored[v]);
        }
    UNROLL for (int v = 0; v < 2; v++)
        to[v].rest = checked_sum(to[v].rest, floored[v] * ulps[v], inexact);
}

/* Run `count` instructions on the tile's sums. Returns 0 if they may be wrong. Each stage has its
 * own loop, so that the instructions' long chains of dependent steps overlap. */
INLINE int int4_dpas(int4_tile *tile, const int4_terms *a, size_t count, const int by_rows,
                     const int rounding) {
    dpas_sum sums[INT4_INSTRUCTIONS][2];
    uvec inexact = {0};
    vec peak = {0};
    for (size_t i = 0; i < count; i++) {
        prefetch_codes(tile, i, by_rows);
        if (a[i].has_low) sum_high_parts(sums[i], tile, a + i, i, by_rows, rounding, 1);
        else sum_high_parts(sums[i], tile, a + i, i, by_rows, rounding, 0);
    }
    for (size_t i = 0; i < count; i++)
        if (a[i].has_low)
            add_low_parts(sums[i], tile, a + i, i, &inexact, &peak, by_rows, rounding);
    for (size_t i = 0; i < count; i++)
        UNROLL for (int v = 0; v < 2; v++) {
            /* A two-sum, so that only the last addition rounds. */
            const vec old = tile->sums[v], sum = old + sums[i][v].total, taken = sum - old;
            const vec lost = (old - (sum - taken)) + (sums[i][v].total - taken);
            tile->sums[v] = sum + checked_sum(lost, sums[i][v].rest, &inexact);
        }
    return !any((inexact << 1 != 0) | (peak >= 0x1p24f));
}
