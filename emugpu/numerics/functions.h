/* Elementary functions in f32, in the subset common to C and OpenCL C. Needs scalar.h.
 *
 * They use only operations that round alike on every back end, and choose by selection
 * alone, so loops over them vectorise. Each is within 4 ulp of the true value.
 *
 * The polynomials are minimax fits of the result's error, found by Lawson's reweighted
 * least squares on 2000 Chebyshev nodes. Coefficients were rounded to f32 one at a time,
 * lowest degree first, and the others fitted again after each.
 */
#ifndef EMU_FUNCTIONS_H
#define EMU_FUNCTIONS_H

#define EMU_LOG2_E 0x1.715476p0f
#define EMU_LN2 0x1.62e43p-1f
#define EMU_LN2_REST -0x1.05c61p-29f
/* Adding this to a small number leaves its nearest integer in the low bits of the sum. */
#define EMU_SHIFTER 0x1.8p23f

/* Unlike fmin and fmax, these propagate a NaN in x. */
EMU_INLINE float emu_at_most(float x, float high) { return high < x ? high : x; }
EMU_INLINE float emu_at_least(float x, float low) { return low > x ? low : x; }

/* 2^n, where the low nine bits of `n` hold an integer from -126 to 127. */
EMU_INLINE float emu_power_of_two(emu_u32 n) { return emu_float((n << 23) + 0x3F800000u); }

/* Range reduction: x - n ln 2, where `shifted` is n + EMU_SHIFTER. */
EMU_INLINE float emu_less_octaves(float x, float shifted) {
    float n = shifted - EMU_SHIFTER;
    return emu_fma(n, -(EMU_LN2_REST), emu_fma(n, -EMU_LN2, x));
}

/* e^r - 1 for |r| <= ln(2) / 2. */
EMU_INLINE float emu_expm1_near_zero(float r) {
    float p = emu_fma(0.0013870646f, r, 0.008366259f);
    p = emu_fma(p, r, 0.041667435f);
    p = emu_fma(p, r, 0.16666546f);
    p = emu_fma(p, r, 0.49999997f);
    return emu_fma(p * r, r, r);
}

/* e^(x + rest), where `rest` is a correction below the precision of x. */
EMU_INLINE float emu_exp_of_sum(float x, float rest) {
    float bounded = emu_at_most(emu_at_least(x, -105.0f), 90.0f);
    float shifted = emu_fma(bounded, EMU_LOG2_E, EMU_SHIFTER);
    float near_one = 1.0f + emu_expm1_near_zero(emu_less_octaves(bounded, shifted) + rest);
    /* 2^n may be out of range where the result is not, so it goes in as two factors. */
    emu_u32 n = emu_bits(shifted);
    return near_one * emu_power_of_two(n >> 1) * emu_power_of_two(n - (n >> 1));
}

EMU_INLINE float emu_exp(float x) { return emu_exp_of_sum(x, -0.0f); }

/* e^x - 1 for |x| <= 88. */
EMU_INLINE float emu_expm1_bounded(float x) {
    float shifted = emu_fma(x, EMU_LOG2_E, EMU_SHIFTER);
    float power = emu_power_of_two(emu_bits(shifted));
    return emu_fma(emu_expm1_near_zero(emu_less_octaves(x, shifted)), power, power - 1.0f);
}

EMU_INLINE float emu_expm1(float x) {
    float bounded = emu_at_most(emu_at_least(x, -20.0f), 90.0f);
    float shifted = emu_fma(bounded, EMU_LOG2_E, EMU_SHIFTER);
    float p = emu_expm1_near_zero(emu_less_octaves(bounded, shifted));
    /* An eighth of the result, so that the power of two stays finite. */
    float power = emu_power_of_two(emu_bits(shifted) - 3u);
    float result = 8.0f * emu_fma(p, power, power - 0.125f);
    return emu_abs(x) < 0x1p-25f ? x : result;
}

EMU_INLINE float emu_tanh(float x) {
    float e = emu_expm1_bounded(emu_at_most(2.0f * emu_abs(x), 20.0f));
    return emu_copysign(e / (e + 2.0f), x);
}

/* A positive finite number as 2^exponent (1 + fraction), with 1 + fraction within a factor
 * of sqrt(2) of 1. */
typedef struct { float exponent, fraction; } emu_octave;

EMU_INLINE emu_octave emu_split(float x) {
    const emu_u32 sqrt_half = 0x3F3504F3u;
    /* Read as an integer, a subnormal is itself times 2^149. */
    emu_u32 lifted = emu_bits((float)(emu_s32)(emu_bits(x) & 0x7FFFFFu));
    emu_u32 moved = (x < 0x1p-126f ? lifted : emu_bits(x)) + (0x3F800000u - sqrt_half);
    emu_octave parts;
    parts.exponent = (float)(emu_s32)(moved >> 23) - (x < 0x1p-126f ? 276.0f : 127.0f);
    parts.fraction = emu_float((moved & 0x7FFFFFu) + sqrt_half) - 1.0f;
    return parts;
}

/* ln(x) + rest, where `rest` is small. */
EMU_INLINE float emu_log_plus(float x, float rest) {
    emu_octave parts = emu_split(x);
    float f = parts.fraction;
    float p = emu_fma(-0.07624563f, f, 0.12910962f);
    p = emu_fma(p, f, -0.13245289f);
    p = emu_fma(p, f, 0.14180936f);
    p = emu_fma(p, f, -0.16608667f);
    p = emu_fma(p, f, 0.20002007f);
    p = emu_fma(p, f, -0.25001603f);
    p = emu_fma(p, f, 0.33333325f);
    p = emu_fma(p, f, -0.49999988f);
    float result = emu_fma(parts.exponent, EMU_LN2, emu_fma(p * f, f, rest) + f);
    float not_positive = x == 0.0f ? -EMU_INFINITY : EMU_NAN;
    float positive = x < EMU_INFINITY ? result : x;
    return x > 0.0f ? positive : not_positive;
}

EMU_INLINE float emu_log(float x) { return emu_log_plus(x, 0.0f); }

EMU_INLINE float emu_log1p(float x) {
    float sum = 1.0f + x;
    float lost = x - (sum - 1.0f);
    return emu_copysign(emu_log_plus(sum, lost / sum), x);
}

EMU_INLINE float emu_erf(float x) {
    float size = emu_at_most(emu_abs(x), 4.0f);

    /* Below 1: an odd polynomial. */
    float z = size * size;
    float p = emu_fma(-0.00056312163f, z, 0.004917484f);
    p = emu_fma(p, z, -0.026711227f);
    p = emu_fma(p, z, 0.11280175f);
    p = emu_fma(p, z, -0.37612325f);
    p = emu_fma(p, z, 0.12837912f);
    float inner = emu_fma(p, size, size);

    /* From 1 on: 1 - 2^q, where q is a polynomial close to log2(erfc). */
    float t = size - 1.0f;
    float q = emu_fma(-0.0016714007f, t, 0.013058365f);
    q = emu_fma(q, t, -0.059226573f);
    q = emu_fma(q, t, -1.2165029f);
    q = emu_fma(q, t, -3.807215f);
    q = emu_fma(q, t, -2.6684167f);
    float shifted = q + EMU_SHIFTER;
    float r = q - (shifted - EMU_SHIFTER);
    float e = emu_fma(0.0013269406f, r, 0.009671294f);
    e = emu_fma(e, r, 0.055507112f);
    e = emu_fma(e, r, 0.24022247f);
    e = emu_fma(e, r, 0.693147f);
    e = emu_fma(e, r, 1.0f);
    float outer = emu_fma(-e, emu_power_of_two(emu_bits(shifted)), 1.0f);

    return emu_copysign(size < 1.0f ? inner : outer, x);
}

/* A number to about twice the precision of f32: high + low. */
typedef struct { float high, low; } emu_wide;

EMU_INLINE emu_wide emu_widen(float high, float low) {
    emu_wide wide;
    wide.high = high;
    wide.low = low;
    return wide;
}

/* The sum of two such numbers, by Fast2Sum. It needs |large| >= |small|, or large = 0. */
EMU_INLINE emu_wide emu_wide_sum(emu_wide large, emu_wide small) {
    float high = large.high + small.high;
    return emu_widen(high, ((large.high - high) + small.high) + (large.low + small.low));
}

EMU_INLINE emu_wide emu_wide_product(emu_wide a, emu_wide b) {
    float high = a.high * b.high;
    float lost = emu_fma(a.high, b.high, -high);
    return emu_widen(high, emu_fma(a.high, b.low, emu_fma(a.low, b.high, lost)));
}

/* ln(x) for positive finite x, from ln(1 + f) = 2 atanh(s) with s = f / (2 + f). */
EMU_INLINE emu_wide emu_wide_log(float x) {
    emu_octave parts = emu_split(x);
    float f = parts.fraction;
    float inverse = 1.0f / (2.0f + f);
    float rough = f * inverse;
    emu_wide s = emu_widen(rough, emu_fma(-rough, f, f - 2.0f * rough) * inverse);
    emu_wide square = emu_wide_product(s, s);
    float z = square.high;
    float tail = z * emu_fma(emu_fma(0.2341939f, z, 0.28547096f), z, 0.40000153f);
    emu_wide two_thirds = emu_widen(0x1.555556p-1f, -0x1.555556p-26f);
    emu_wide series = emu_wide_product(emu_wide_sum(two_thirds, emu_widen(tail, 0.0f)), square);
    series = emu_wide_product(emu_wide_sum(emu_widen(2.0f, 0.0f), series), s);
    emu_wide ln2 = emu_widen(EMU_LN2, EMU_LN2_REST);
    return emu_wide_sum(emu_wide_product(emu_widen(parts.exponent, 0.0f), ln2), series);
}

/* Conditions as masks, by integer arithmetic: gcc 12 does not vectorise a loop that
 * combines a comparison of its invariants with one of its data. */
EMU_INLINE emu_u32 emu_is_negative(float x) { return 0u - (emu_bits(x) >> 31); }

/* |a| < |b|, with NaN above infinity. */
EMU_INLINE emu_u32 emu_is_smaller(float a, float b) {
    return 0u - ((emu_bits(emu_abs(a)) - emu_bits(emu_abs(b))) >> 31);
}

EMU_INLINE emu_u32 emu_is_zero(float x) { return ~emu_is_smaller(0.0f, x); }

EMU_INLINE float emu_choose(emu_u32 mask, float chosen, float otherwise) {
    return emu_float((emu_bits(chosen) & mask) | (emu_bits(otherwise) & ~mask));
}

/* x^y, with the special cases of C's pow. */
EMU_INLINE float emu_pow(float x, float y) {
    float size = emu_abs(x);
    /* Beyond 2^64 every y is even, and takes any base but 1 out of range. */
    float power = emu_choose(emu_is_smaller(y, 0x1p64f), y, emu_copysign(0x1p64f, y));
    emu_wide exponent = emu_wide_product(emu_wide_log(size), emu_widen(power, 0.0f));
    float rest = emu_at_most(emu_at_least(exponent.low, -0x1p-10f), 0x1p-10f);
    float result = emu_exp_of_sum(exponent.high, rest);
    result = emu_choose(emu_is_zero(y - 2.0f), size * size, result);

    emu_u32 finite = emu_is_smaller(x, EMU_INFINITY), zero = emu_is_zero(x);
    float extreme = emu_choose(zero ^ emu_is_negative(y), 0.0f, EMU_INFINITY);
    result = emu_choose(finite & ~zero, result, extreme);

    emu_u32 whole = emu_is_zero(emu_rint(power) - power);
    emu_u32 even = emu_is_zero(2.0f * emu_rint(0.5f * power) - power);
    result = emu_choose(whole & ~even, emu_copysign(result, x), result);

    emu_u32 no_root = emu_is_negative(x) & finite & ~zero & ~whole;
    emu_u32 given_nan = emu_is_smaller(EMU_INFINITY, x) | emu_is_smaller(EMU_INFINITY, y);
    result = emu_choose(no_root | given_nan, EMU_NAN, result);
    return emu_choose(emu_is_zero(x - 1.0f) | emu_is_zero(y), 1.0f, result);
}

#endif
