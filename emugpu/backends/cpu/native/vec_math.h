/* The vector operations that mufu.h and cuda_math.h are written in. Include a vec_*.h file first.
 * A mask is an `ivec` whose lanes are all ones or all zeros, as a comparison gives. */
#ifndef EMU_VEC_MATH_H
#define EMU_VEC_MATH_H

#define vec_fma madd_f32
INLINE vec vec_of(float x) { return vec_broadcast(x); }
INLINE vec vec_of_bits(uint32_t bits) { return (vec)((uvec){0} + bits); }
INLINE vec vec_abs(vec x) { return (vec)((uvec)x & ~EMU_SIGN); }
INLINE vec vec_keep(ivec mask, vec x) { return (vec)(mask & (ivec)x); }
INLINE vec vec_nan_where(ivec mask, vec x) { return (vec)(mask | (ivec)x); }
INLINE vec vec_flip_sign(vec x, vec sign) { return (vec)((uvec)x ^ ((uvec)sign & EMU_SIGN)); }
INLINE vec vec_power_of_two(ivec exponent) { return (vec)(((uvec)exponent + 127) << 23); }

#if defined(MM) && LANES == 8
INLINE vec vec_select(ivec mask, vec yes, vec no) { return _mm256_blendv_ps(no, yes, (vec)mask); }
#else
INLINE vec vec_select(ivec mask, vec yes, vec no) {
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}
#endif

/* `vec_at_least` and `vec_at_most` give the bound for a NaN. */
#ifdef MM
INLINE vec vec_at_least(vec x, vec bound) { return MM(max_ps)(x, bound); }
INLINE vec vec_at_most(vec x, vec bound) { return MM(min_ps)(x, bound); }
INLINE vec vec_sqrt(vec x) { return MM(sqrt_ps)(x); }
#else
INLINE vec vec_at_least(vec x, vec bound) { return vec_select(x > bound, x, bound); }
INLINE vec vec_at_most(vec x, vec bound) { return vec_select(x < bound, x, bound); }
INLINE vec vec_sqrt(vec x) {
    UNROLL for (int l = 0; l < LANES; l++) x[l] = emu_sqrt(x[l]);
    return x;
}
#endif

INLINE vec vec_clamp(vec x, float low, float high) {
    return vec_at_most(vec_at_least(x, vec_of(low)), vec_of(high));
}

INLINE vec vec_nearest_bf16(vec x) {
    const uvec bits = (uvec)x, raised = bits + 0x7FFF + (bits >> 16 & 1);
    return (vec)((uvec)vec_nan_where(x != x, (vec)raised) & 0xFFFF0000u);
}

/* Adding this rounds a value below 2^22 to an integer, which the sum's low bits then hold. */
#define ROUNDER 0x1.8p23f
INLINE ivec vec_rounded_integer(vec sum) { return (ivec)((uvec)sum - emu_bits(ROUNDER)); }

/* Round a positive value toward zero, given its nearest f32 and what that lacks. */
INLINE vec vec_chop(vec nearest, vec error) { return (vec)((uvec)nearest + (uvec)(error < 0.0f)); }

/* Horner's rule, on the bits of the coefficients from the highest power down. */
#define POLYNOMIAL(x, ...) \
    vec_horner(x, (const uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}) / 4)
INLINE vec vec_horner(vec x, const uint32_t *coefficients, const int count) {
    vec sum = vec_of_bits(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) sum = vec_fma(sum, x, vec_of_bits(coefficients[i]));
    return sum;
}

/* Lane l of columns[i] is word i of the row of `table` that starts `offsets[l]` bytes in. Loading
 * whole rows and transposing them is faster than three gathers. */
INLINE void vec_look_up_at(ivec columns[3], const int32_t (*table)[4], const uvec *offsets) {
#define TABLE_ROW(l) ((const void *)((const char *)table + ((const uint32_t *)offsets)[l]))
    vec words[4];
#if defined(MM) && LANES == 8
    UNROLL for (int l = 0; l < 4; l++)
        words[l] = _mm256_loadu2_m128(TABLE_ROW(l + 4), TABLE_ROW(l));
    TRANSPOSE_FOURS(_mm256, words);
#elif defined(MM)
    UNROLL for (int l = 0; l < 4; l++)
        words[l] = _mm512_insertf32x8(
            _mm512_castps256_ps512(_mm256_loadu2_m128(TABLE_ROW(l + 4), TABLE_ROW(l))),
            _mm256_loadu2_m128(TABLE_ROW(l + 12), TABLE_ROW(l + 8)), 1);
    TRANSPOSE_FOURS(_mm512, words);
#else
    UNROLL for (int i = 0; i < 3; i++) {
        ivec column = {0};
        UNROLL for (int l = 0; l < LANES; l++) column[l] = ((const int32_t *)TABLE_ROW(l))[i];
        words[i] = (vec)column;
    }
#endif
    UNROLL for (int i = 0; i < 3; i++) columns[i] = (ivec)words[i];
}

INLINE void vec_look_up(ivec columns[3], const int32_t (*table)[4], uvec rows) {
    uvec offsets = rows * (uint32_t)sizeof *table;
    __asm__("" : "+m"(offsets)); /* loading each lane is faster than extracting it */
    vec_look_up_at(columns, table, &offsets);
}

#endif
