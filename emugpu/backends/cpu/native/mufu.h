/* NVIDIA's special-function unit: PTX's `.approx.ftz.f32` instructions, and `tanh.approx.f32`.
 *
 * It is Oberman and Siu's quadratic interpolator. The high bits of a key choose a row of a table,
 * and the low bits, t, give Q = c0 * 2^scale + c1 * t + c2 * square(t) + bias, an exact integer.
 */
#ifndef EMU_MUFU_H
#define EMU_MUFU_H

#include "row_steps.h"
#include "vec_math.h"

enum { MUFU_FRACTION = (1 << 23) - 1, MUFU_LOW_BITS = (1 << 17) - 1 };

/* About t^2 / 2^19, for the low 17 bits of `key`. With h = t >> 9 and l = t & 511, the squarer
 * drops l * l, and cuts each partial product of h * l before it adds them. */
INLINE ivec mufu_square(uvec key) {
    const uvec h = key >> 9 & 255;
#ifdef MM
    /* Each byte makes one partial product: a bit of h, times the bits of l that it keeps. */
    uvec first_bytes;
    UNROLL for (int l = 0; l < LANES; l++) first_bytes[l] = l % 4 * 0x04040404u;
    const uvec ls = (uvec)MM(shuffle_epi8)((raw_ivec)(key >> 2), (raw_ivec)first_bytes);
    const uvec hs = (uvec)MM(shuffle_epi8)((raw_ivec)h, (raw_ivec)first_bytes);
#define PARTIAL_PRODUCTS(bits_of_h, kept_of_l) \
    MM(maddubs_epi16)((raw_ivec)(hs & (bits_of_h)), (raw_ivec)(ls & (kept_of_l)))
    const raw_ivec upper = PARTIAL_PRODUCTS(0x10204080, 0x787C7E7F);
    const raw_ivec lower = PARTIAL_PRODUCTS(0x00020408, 0x00406070);
    const ivec cross = (ivec)MM(madd_epi16)(MM(add_epi16)(upper, lower), MM(set1_epi16)(1));
    return (cross + (ivec)MM(madd_epi16)((raw_ivec)h, (raw_ivec)(h << 6))) >> 7;
#else
    uvec sum = h * h >> 1;
    UNROLL for (int i = 1; i < 8; i++) sum += (key & 511) >> (9 - i) & -(h >> i & 1);
    return (ivec)sum;
#endif
}

/* Q >> scale. The product with t is taken in two parts, so that 32 bits suffice. */
INLINE ivec mufu_interpolate(const emu_mufu_table table, uvec row, uvec t, ivec square,
                             const int scale, const int bias) {
    ivec c[3];
    vec_look_up(c, table, row);
    const ivec low = c[1] * (ivec)(t & 255) + c[2] * square + bias;
    return c[0] + ((c[1] * (ivec)(t >> 8) + (low >> 8)) >> (scale - 8));
}

/* The whole of Q, for the instructions that normalise it. */
typedef int64_t mufu_sums __attribute__((vector_size(8 * LANES)));
typedef double mufu_doubles __attribute__((vector_size(8 * LANES)));
#define MUFU_WIDEN(words) __builtin_convertvector((ivec)(words), mufu_sums)

INLINE void mufu_interpolate_wide(mufu_sums *q, const emu_mufu_table table, uvec key, ivec square,
                                  const int scale) {
    ivec c[3];
    vec_look_up(c, table, key >> 17);
    *q = MUFU_WIDEN(c[0]) * (1 << scale) + MUFU_WIDEN(c[1]) * MUFU_WIDEN(key & MUFU_LOW_BITS) +
         MUFU_WIDEN(c[2]) * MUFU_WIDEN(square);
}

INLINE vec mufu_chop(const mufu_sums *q) {
    const mufu_sums bits = (mufu_sums)__builtin_convertvector(*q, mufu_doubles);
    return __builtin_convertvector((mufu_doubles)(bits & -(1 << 29)), vec);
}

INLINE ivec mufu_exponent(vec x) { return (ivec)((uvec)x >> 23 & 255) - 127; }
INLINE ivec mufu_is_zero(vec x) { return vec_abs(x) < 0x1p-126f; }

/* The unit's input for 2^x, with x from -126 to 128: x in fixed point, with 23 bits after the
 * point. It negates a fraction by complementing it. */
INLINE uvec mufu_fixed_point(vec x) {
    const ivec cut = __builtin_convertvector(x * 0x1p23f, ivec);
    return (uvec)(cut + (cut >> 31 & ~((uvec)cut << 9 == 0)));
}

/* `factor` * 2^`fixed`, yet to be looked up. */
typedef struct {
    uvec fixed;
    vec factor;
} mufu_power;

INLINE mufu_power mufu_ex2_times(vec x, vec factor) {
    return (mufu_power){mufu_fixed_point(vec_clamp(x, -126, 128)),
                        vec_nan_where(x != x, vec_keep(x >= -126.0f, factor))};
}

/* Loops on up to this many vectors work in short passes. In one long chain of dependent operations,
 * the CPU would spend half of its time waiting. */
enum { MUFU_BATCH = 32 };

INLINE void mufu_evaluate(emu_word *out, const mufu_power *powers, const int count,
                          const emu_mufu *mufu) {
    uvec offsets[MUFU_BATCH];
    ivec squares[MUFU_BATCH];
    for (int i = 0; i < count; i++) {
        offsets[i] = powers[i].fixed >> 13 & 63 << 4;
        squares[i] = mufu_square(powers[i].fixed);
    }
    __asm__("" : "+m"(offsets));
    for (int i = 0; i < count; i++) {
        const ivec t = (ivec)(powers[i].fixed & MUFU_LOW_BITS);
        ivec c[3];
        vec_look_up_at(c, mufu->ex2, &offsets[i]);
        /* Without its 2^15, which adds t to the result, c1 * t fits in 32 bits. */
        const ivec low = (c[1] - (1 << 15)) * t + c[2] * squares[i] + 6114;
        const uvec significand = (uvec)(((c[0] + (low >> 13)) >> 2) + t);
        const uvec bits = significand + (powers[i].fixed & ~MUFU_FRACTION) + (126 << 23);
        vec_store(out + i * LANES, (vec)bits * powers[i].factor);
    }
}

INLINE vec mufu_value(mufu_power power, const emu_mufu *mufu) {
    vec value;
    mufu_evaluate((emu_word *)&value, &power, 1, mufu);
    return value;
}

INLINE vec mufu_ex2(vec x, const emu_mufu *mufu) {
    return mufu_value(mufu_ex2_times(x, vec_of(1)), mufu);
}

/* 2^x for x from -126 to 128. */
INLINE vec mufu_ex2_in_range(vec x, const emu_mufu *mufu) {
    return mufu_value((mufu_power){mufu_fixed_point(x), vec_of(1)}, mufu);
}

/* 1 / x for x from 2^-126 to 2^126. Above that the bits are those of a subnormal, or negative. */
INLINE vec mufu_rcp_in_range(vec x, const emu_mufu *mufu) {
    const uvec bits = (uvec)x;
    const ivec q = mufu_interpolate(mufu->rcp, bits >> 16 & 127, bits & 0xFFFF,
                                    mufu_square(bits << 1), 13, 2023);
    return (vec)((uvec)(q >> 2) + (252 << 23) - (bits & 0x7F800000));
}

INLINE vec mufu_rcp(vec x, const emu_mufu *mufu) {
    vec size = mufu_rcp_in_range(x, mufu);
    size = vec_select(mufu_is_zero(x), vec_of(EMU_INFINITY), vec_keep((ivec)size >= 1 << 23, size));
    return vec_nan_where(x != x, vec_flip_sign(size, x));
}

/* The key of both roots: the fraction, and above it whether the exponent is odd. */
INLINE uvec mufu_root_key(vec x) { return ((uvec)x ^ 1 << 23) & 0xFFFFFF; }

INLINE vec mufu_rsqrt(vec x, const emu_mufu *mufu) {
    const uvec key = mufu_root_key(x);
    const ivec q = mufu_interpolate(mufu->rsqrt, key >> 17, key & MUFU_LOW_BITS,
                                    4 * mufu_square(key), 14, 16383);
    const ivec significand = (ivec)vec_select(key == 0, vec_of_bits(1 << 24), (vec)(q >> 2));
    vec root = (vec)(significand + ((125 - (mufu_exponent(x) >> 1)) << 23));
    root = vec_nan_where(~(x > 0.0f), vec_keep(x < EMU_INFINITY, root));
    return vec_select(mufu_is_zero(x), vec_flip_sign(vec_of(EMU_INFINITY), x), root);
}

INLINE vec mufu_sqrt(vec x, const emu_mufu *mufu) {
    const uvec key = mufu_root_key(x);
    const ivec q = mufu_interpolate(mufu->sqrt, key >> 17, key & MUFU_LOW_BITS,
                                    2 * mufu_square(key), 15, 32767);
    vec root = (vec)((q >> 2) + ((126 + (mufu_exponent(x) >> 1)) << 23));
    root = vec_nan_where(~(x > 0.0f), vec_select(x < EMU_INFINITY, root, x));
    return vec_select(mufu_is_zero(x), vec_flip_sign(vec_of(0), x), root);
}

INLINE vec mufu_lg2(vec x, const emu_mufu *mufu) {
    const uvec key = (uvec)x & MUFU_FRACTION;
    mufu_sums q;
    mufu_interpolate_wide(&q, mufu->lg2, key, 2 * mufu_square(key), 12);
    q = ((q + 837) >> 2) + MUFU_WIDEN(mufu_exponent(x)) * ((int64_t)1 << 36);
    q -= q >> 63;
    vec logarithm = vec_keep(x != 1.0f, mufu_chop(&q) * 0x1p-36f);
    logarithm = vec_nan_where(~(x > 0.0f), vec_select(x < EMU_INFINITY, logarithm, x));
    return vec_select(mufu_is_zero(x), vec_of(-EMU_INFINITY), logarithm);
}

/* The sine, or the cosine. The angle is in fixed point, with 2^25 to a turn. */
INLINE vec mufu_sine(vec x, const int cosine, const emu_mufu *mufu) {
    const vec size = vec_abs(x), per_turn = vec_of_bits(0x3e22f983), nearest = size * per_turn;
    const vec chopped = vec_chop(nearest, vec_fma(size, per_turn, -nearest));
    const vec turns = vec_at_most(chopped, vec_of(0x1p23f));
    const vec fraction = turns - vec_from_integers(__builtin_convertvector(turns, ivec));
    const uvec angle = (uvec)__builtin_convertvector(fraction * 0x1p25f, ivec) + (cosine << 23);
    const uvec key = (angle ^ -(angle >> 23 & 1)) & MUFU_FRACTION;
    mufu_sums q;
    mufu_interpolate_wide(&q, mufu->sin, key, mufu_square(key), 11);
    const vec sine = vec_flip_sign(mufu_chop(&q) * 0x1p-37f, (vec)(angle << 7));
    return vec_nan_where(~(size < EMU_INFINITY), cosine ? sine : vec_flip_sign(sine, x));
}

INLINE vec mufu_tanh(vec x, const emu_mufu *mufu) {
    /* For each exponent from -8 to 2: its first row, and log2 of its count of rows. */
    static const int32_t binades[11][4] = {{0, 0},  {1, 0},  {2, 0},  {3, 1},  {5, 1}, {7, 2},
                                           {11, 2}, {15, 2}, {19, 3}, {27, 4}, {43, 3}};
    const vec size = vec_abs(x), inside = vec_clamp(size, 0x1p-8f, 0x1.fffffep2f);
    ivec binade[3];
    vec_look_up(binade, binades, (uvec)(mufu_exponent(inside) + 8));
    const ivec fraction = (ivec)inside & MUFU_FRACTION;
    const uvec key = (uvec)((binade[0] << 17) + (fraction >> (6 - binade[1])));
    mufu_sums q;
    mufu_interpolate_wide(&q, mufu->tanh, key, mufu_square(key), 14);
    const vec scale = vec_power_of_two(mufu_exponent(vec_at_most(inside, vec_of(0.5f))) - 38);
    const vec result = vec_select(size < 8.0f, mufu_chop(&q) * scale, vec_of(1));
    return vec_select(size >= 0x1p-8f, vec_flip_sign(result, x), x);
}

#endif
