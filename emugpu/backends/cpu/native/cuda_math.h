/* The f32 functions of CUDA 13's math library, on vectors. Include a vec_*.h file first. */
#ifndef EMU_CUDA_MATH_H
#define EMU_CUDA_MATH_H

#include "mufu.h"

#define LOG2_E vec_of_bits(0x3fb8aa3b)
#define LN_2 vec_of_bits(0x3f317218)
enum { HALF_ROOT_TWO_BITS = 0x3f3504f3, ONE_BITS = 0x3f800000 };

/* All four take +0 as greater than -0. `fmax` and `fmin` pass over a NaN; the others return it. */
INLINE vec cuda_maximum(vec a, vec b) {
    const vec larger = (vec)((uvec)vec_at_least(a, b) & (uvec)vec_at_least(b, a));
    return vec_nan_where((a != a) | (b != b), larger);
}

INLINE vec cuda_minimum(vec a, vec b) { return -cuda_maximum(-a, -b); }

INLINE vec cuda_fmax(vec a, vec b) {
    return vec_select(a != a, b, (vec)((uvec)vec_at_least(b, a) & ((uvec)b | ~(uvec)(a == b))));
}

INLINE vec cuda_fmin(vec a, vec b) { return -cuda_fmax(-a, -b); }

/* ROUNDER + 126 + j, where exp(x) is found as a multiple of 2^j. */
INLINE vec exp_binade(vec x) {
    const vec t = vec_clamp(vec_fma(x, vec_of_bits(0x3bbb989d), vec_of(0.5f)), 0, 1);
    /* The GPU takes floor(252 t) with an FMA that rounds down. */
    const vec nearest = vec_fma(t, vec_of(252), vec_of(ROUNDER));
    return vec_chop(nearest, vec_fma(t, vec_of(252), ROUNDER - nearest));
}

INLINE mufu_power exp_as_power(vec x, vec binade) {
    const vec reduced = vec_fma(x, LOG2_E, (ROUNDER + 126) - binade);
    return mufu_ex2_times(vec_fma(x, vec_of_bits(0x32a57060), reduced),
                          (vec)(((uvec)binade + 1) << 23));
}

INLINE vec cuda_exp(vec x, const emu_mufu *mufu) {
    return mufu_value(exp_as_power(x, exp_binade(x)), mufu);
}

INLINE vec cuda_exp2(vec x, const emu_mufu *mufu) {
    const ivec tiny = x < -126.0f;
    const vec power = mufu_ex2(vec_select(tiny, x * 0.5f, x), mufu);
    return power * vec_select(tiny, power, vec_of(1));
}

INLINE vec cuda_expm1(vec x) {
    const vec n = vec_keep(vec_abs(x) >= vec_of_bits(0x3ed1eb85), (x * LOG2_E + ROUNDER) - ROUNDER);
    const vec r = vec_fma(-n, vec_of_bits(0x35bfbe8e), vec_fma(-n, vec_of_bits(0x3f317200), x));
    const vec p = POLYNOMIAL(r, 0x3ab5ebe6, 0x3c095663, 0x3d2aabe3, 0x3e2aa9f6, 0x3efffffe);
    const vec scale = vec_power_of_two(vec_rounded_integer(vec_clamp(n, -126, 127) + ROUNDER));
    vec result = vec_fma(vec_fma(r * p, r, r), scale, scale - 1.0f);
    result = vec_select(n == 128.0f, result + result, result);
    result = vec_select(n > 128.0f, vec_of(EMU_INFINITY), result);
    return vec_select(x == 0.0f, x, vec_select(n < -25.0f, vec_of(-1), result));
}

INLINE vec cuda_rsqrt(vec x, const emu_mufu *mufu) {
    const vec scale = vec_select(mufu_is_zero(x), vec_of(0x1p12f), vec_of(1));
    return mufu_rsqrt(x * (scale * scale), mufu) * scale;
}

INLINE vec cuda_tanh(vec x, const emu_mufu *mufu) {
    const vec size = vec_abs(x), limit = vec_of_bits(0x41102cb4);
    const vec p = POLYNOMIAL(x * x, 0x3c80f082, 0xbd563cae, 0x3e085941, 0xbeaaa9ed, 0);
    const vec power = mufu_ex2_in_range(vec_at_most(size, limit) * vec_of_bits(0x4038aa3b), mufu);
    const vec large = vec_fma(mufu_rcp_in_range(power + 1.0f, mufu), vec_of(-2), vec_of(1));
    const vec signed_large = vec_flip_sign(vec_select(size >= limit, vec_of(1), large), x);
    return vec_select(size >= 0.6f, signed_large, vec_fma(p, x, x));
}

INLINE vec cuda_erf(vec x, const emu_mufu *mufu) {
    const vec size = vec_abs(x);
    const vec small = POLYNOMIAL(x * x, 0x38b1e96a, 0xba574d20, 0x3baad5ea, 0xbcdc1be7, 0x3de718af,
                                 0xbec093ac, 0x3e0375d3);
    const vec large = POLYNOMIAL(size, 0x38eb4c3a, 0xbaae005b, 0x3c09919f, 0xbd24d99a, 0x3e235519,
                                 0x3f69b4f9, 0x3f210a14);
    const vec complement = mufu_ex2(vec_fma(large, -size, -size), mufu);
    return vec_select(size >= vec_of_bits(0x3f8060fe), vec_flip_sign(1.0f - complement, x),
                      vec_fma(small, x, x));
}

/* The m of x = m * 2^k, from the float with bits `low` up to twice that. */
INLINE vec split_exponent(vec x, uint32_t low, vec *k) {
    const ivec tiny = x < 0x1p-126f;
    const uvec bits = (uvec)(x * vec_select(tiny, vec_of(0x1p24f), vec_of(1)));
    const uvec exponent = (bits - low) & 0xFF800000u;
    *k = vec_from_integers(((ivec)exponent >> 23) - (tiny & 24));
    return (vec)(bits - exponent);
}

/* A logarithm of x, given its value wherever x is positive and finite. */
INLINE vec logarithm_or_limit(vec x, vec logarithm) {
    logarithm = vec_nan_where(x < 0.0f, vec_select(x < EMU_INFINITY, logarithm, x));
    return vec_select(x == 0.0f, vec_of(-EMU_INFINITY), logarithm);
}

INLINE vec cuda_log(vec x) {
    vec k;
    const vec f = split_exponent(x, 0x3f2aaaab, &k) - 1.0f;
    const vec p = POLYNOMIAL(f, 0xbe055027, 0x3e1039f6, 0xbdf8cdcc, 0x3e0f2955, 0xbe2ad8b9,
                             0x3e4ced0b, 0xbe7fff22, 0x3eaaaa78, 0xbf000000);
    return logarithm_or_limit(x, vec_fma(k, LN_2, vec_fma(f * p, f, f)));
}

INLINE vec cuda_log2(vec x) {
    vec k;
    const vec f = split_exponent(x, HALF_ROOT_TWO_BITS, &k) - 1.0f;
    const vec p = POLYNOMIAL(f, 0x3dc6b27f, 0xbe2c7f30, 0x3e2fcf2a, 0xbe374e43, 0x3e520bf4,
                             0xbe763c8b, 0x3e93bf99, 0xbeb8aa49, 0x3ef6384a, 0xbf38aa3b);
    return logarithm_or_limit(x, k + vec_fma(f, LOG2_E, f * (f * p)));
}

INLINE vec cuda_log1p(vec x) {
    const vec one = vec_of(1), sum = one + x;
    const vec chopped = vec_chop(sum, vec_at_most(x, one) - (sum - vec_at_least(x, one)));
    const uvec exponent = ((uvec)chopped - emu_bits(0.75f)) & 0xFF800000u;
    /* 2^-k may be subnormal, but four times it is not. */
    const vec offset = vec_fma((vec)(emu_bits(4.0f) - exponent), vec_of(0.25f), -one);
    const vec f = offset + (vec)((uvec)x - exponent), k = vec_from_integers((ivec)exponent >> 23);
    const vec p = POLYNOMIAL(f, 0xbd39bf78, 0x3dd80012, 0xbe0778e0, 0x3e146475, 0xbe2a68dd,
                             0x3e4caf9e, 0xbe800042, 0x3eaaaae6, 0xbf000000);
    const vec logarithm = logarithm_or_limit(sum, vec_fma(k, LN_2, vec_fma(f * p, f, f)));
    return vec_select(x == 0.0f, x, logarithm);
}

/* Payne and Hanek's reduction of a large, finite x to quarter turns and a remainder. */
KERNEL float reduce_large_angle(float x, int32_t *quarters) {
    static const uint64_t two_over_pi[] = {0xDB6295993C439041, 0xFC2757D1F534DDC0,
                                           0xA2F9836E4E441529};
    const uint64_t significand = (emu_bits(x) & MUFU_FRACTION) | 1 << 23;
    uint64_t product[4] = {0};
    for (int i = 0; i < 3; i++) {
        const unsigned __int128 part = (unsigned __int128)two_over_pi[i] * significand + product[i];
        product[i] = (uint64_t)part, product[i + 1] = (uint64_t)(part >> 64);
    }
    const int shift = 153 - emu_exponent(x), word = shift / 64;
    const unsigned __int128 window = (unsigned __int128)product[word + 1] << 64 | product[word];
    const uint64_t fixed = (uint64_t)(window >> shift % 64);
    const int rounds_up = fixed >> 61 & 1, nearest = (int)(fixed >> 62) + rounds_up;
    const uint64_t fraction = rounds_up ? ~(fixed << 2) : fixed << 2;
    const float remainder = (float)((double)fraction * 0x1.921fb54442d19p-64);
    *quarters = x < 0 ? -nearest : nearest;
    return rounds_up != (x < 0) ? -remainder : remainder;
}

/* The sine, or the cosine. */
INLINE vec cuda_sine(vec x, const int cosine) {
    const vec rounded = x * vec_of_bits(0x3f22f983) + ROUNDER, q = rounded - ROUNDER;
    ivec quarters = vec_rounded_integer(rounded);
    vec r = vec_fma(q, vec_of_bits(0xbfc90fda), x);
    r = vec_fma(q, vec_of_bits(0xa7c234c5), vec_fma(q, vec_of_bits(0xb3a22168), r));
    const ivec large = (vec_abs(x) >= 105615.0f) & (vec_abs(x) < EMU_INFINITY);
    if (any(large))
        for (int l = 0; l < LANES; l++)
            if (large[l]) {
                int32_t count;
                r[l] = reduce_large_angle(x[l], &count);
                quarters[l] = count;
            }
    const uvec quadrant = (uvec)quarters + cosine;
    const vec s = r * r;
    const vec odd = POLYNOMIAL(s, 0x37cbac00, 0xbab607ed, 0x3d2aaabb, 0xbeffffff, ONE_BITS);
    const vec p = POLYNOMIAL(s, 0xb94d4153, 0x3c0885e4, 0xbe2aaaa8);
    const vec y = vec_select((quadrant & 1) == 0, vec_fma(p, vec_fma(s, r, vec_of(0)), r), odd);
    return vec_select((quadrant & 2) == 0, y, vec_fma(y, vec_of(-1), vec_of(0)));
}

/* x^y for a positive, finite x. The logarithm is kept as the sum of two floats. */
INLINE vec positive_power(vec x, vec y, const emu_mufu *mufu) {
    vec k;
    const vec m = split_exponent(x, HALF_ROOT_TWO_BITS, &k), f = m - 1.0f;
    const vec r = mufu_rcp_in_range(m + 1.0f, mufu), u = (f + f) * r, s = u * u;
    const vec v = r * vec_fma(-u, f, 2.0f * (f - u));
    const vec p = POLYNOMIAL(s, 0x3a2c32e4, 0x3b52e7db, 0x3c93bb73, 0x3df6384f) * s;
    const vec high = vec_fma(u, LOG2_E, k);
    vec low = vec_fma(v, LOG2_E, vec_fma(u, LOG2_E, k - high));
    low = vec_fma(p, u, vec_fma(3.0f * p, v, vec_fma(u, vec_of_bits(0x32a55e34), low)));
    const vec logarithm = high + low, z = logarithm * y, rounded = z + ROUNDER;
    const vec error = vec_fma(low - (logarithm - high), y, vec_fma(logarithm, y, -z));
    const vec power = POLYNOMIAL(error + (z - (rounded - ROUNDER)), 0x391fcb8e, 0x3aaf85ed,
                                 0x3c1d9856, 0x3d6357bb, 0x3e75fdec, 0x3f317218, ONE_BITS);
    const ivec n = vec_rounded_integer(rounded);
    const vec scaled = power * vec_power_of_two(n >> 1) * vec_power_of_two(n - (n >> 1));
    return vec_select(vec_abs(z) > 152.0f, vec_keep(z > 0.0f, vec_of(EMU_INFINITY)), scaled);
}

INLINE vec cuda_pow(vec x, vec y, const emu_mufu *mufu) {
    const vec size = vec_abs(x), one = vec_of(1);
    const vec times = vec_at_most(vec_abs(y), vec_of(0x1p24f)); /* larger floats are even too */
    const ivec whole = __builtin_convertvector(times, ivec);
    const ivec is_whole = vec_from_integers(whole) == times;
    const ivec at_limit = (size == 0.0f) | (size == EMU_INFINITY);
    const vec limit = vec_keep((size == 0.0f) ^ (y > 0.0f), vec_of(EMU_INFINITY));
    vec power = vec_select(at_limit, limit, positive_power(size, y, mufu));
    const ivec is_odd = is_whole & -(whole & 1);
    power = vec_flip_sign(vec_select(size == 1.0f, one, power), vec_keep(is_odd, x));
    power = vec_nan_where((x != x) | (y != y) | ((x < 0.0f) & ~is_whole & ~at_limit), power);
    return vec_select((x == 1.0f) | (y == 0.0f), one, power);
}

#endif
