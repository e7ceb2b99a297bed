/* 2^x and log2(x), correctly rounded, in the subset common to C and OpenCL C. Needs functions.h.
 *
 * They stand for the `math.exp` and `math.log` instructions of Intel's GPUs. They work in 64-bit
 * fixed point, since not every OpenCL device has f64. Each was checked on every f32 input.
 */
#ifndef EMU_BASE_TWO_H
#define EMU_BASE_TWO_H

/* 2^f - 1 for f in [0, 1), both in units of 2^-64. It interpolates at 12 Chebyshev nodes. */
EMU_INLINE emu_u64 emu_exp2_fraction(emu_u64 f) {
    emu_u64 p = emu_mul_hi64(0x26f79788ul, f) + 0x1cb0d4a04ul;
    p = emu_mul_hi64(p, f) + 0x1e7b024355ul;
    p = emu_mul_hi64(p, f) + 0x1b4f8826156ul;
    p = emu_mul_hi64(p, f) + 0x162c1ead717dul;
    p = emu_mul_hi64(p, f) + 0xffe5f210e196ul;
    p = emu_mul_hi64(p, f) + 0xa18489b231e71ul;
    p = emu_mul_hi64(p, f) + 0x5761ff9d9140e9ul;
    p = emu_mul_hi64(p, f) + 0x276556df759a597ul;
    p = emu_mul_hi64(p, f) + 0xe35846b824f8636ul;
    p = emu_mul_hi64(p, f) + 0x3d7f7bff058b21e2ul;
    p = emu_mul_hi64(p, f) + 0xb17217f7d1cf79a8ul;
    return emu_mul_hi64(p, f);
}

EMU_INLINE float emu_exp2_rounded(float x) {
    if (!(x < 128.0f)) return x * EMU_INFINITY;
    if (x <= -150.0f) return 0.0f;
    /* The offset makes the number positive, so that its top bits are its floor plus 256. */
    emu_u64 fixed = (emu_u64)(emu_s64)(x * 0x1p55f) + ((emu_u64)1 << 63);
    emu_s32 field = (emu_s32)(fixed >> 55) - 256 + 127;
    emu_u64 significand = (emu_u64)1 << 62 | emu_exp2_fraction(fixed << 9) >> 2;
    /* Only 2^-150 lies halfway between two floats, so rounding half up is enough. */
    emu_s32 dropped = field > 0 ? 39 : 40 - field;
    emu_u32 rounded = (emu_u32)(((significand >> (dropped - 1)) + 1) >> 1);
    return emu_float(((emu_u32)(field > 0 ? field - 1 : 0) << 23) + rounded);
}

/* log2(1 + f) = 2 atanh(s) / ln 2, with s = f / (2 + f). */
EMU_INLINE float emu_log2_rounded(float x) {
    if (!(x > 0.0f)) return x == 0.0f ? -EMU_INFINITY : EMU_NAN;
    if (x == EMU_INFINITY) return x;
    emu_octave parts = emu_split(x);
    emu_s64 f = (emu_s64)(parts.fraction * 0x1p24f);
    if (f == 0) return parts.exponent;

    /* |s| is kept in units of 2^-(64 + lift), so that a small one loses no precision. */
    emu_u64 size = (emu_u64)(f < 0 ? -f : f), divisor = (emu_u64)(f + 0x2000000);
    emu_s32 lift = emu_leading_zeros(size) - 40;
    emu_u64 dividend = size << (32 + lift);
    emu_u64 s = dividend / divisor << 32 | (dividend % divisor << 32) / divisor;
    emu_u64 square = emu_mul_hi64(s, s) >> 2 * lift, series = 0;
    for (emu_u64 odd = 25; odd > 1; odd -= 2)
        series = emu_mul_hi64(series + ~(emu_u64)0 / odd, square);
    const emu_u64 log2_e = 0xb8aa3b295c17f0bbul;
    emu_u64 logarithm = emu_mul_hi64(s + emu_mul_hi64(s, series), log2_e);

    /* That is in units of 2^-(62 + lift). The lowest bit is set, as the true value is no tie. */
    emu_s32 unit = parts.exponent == 0.0f ? 62 + lift : 55;
    emu_s64 rest = (emu_s64)(logarithm >> (62 + lift - unit) | 1u);
    emu_s64 total = (emu_s64)(parts.exponent * 0x1p55f) + (f < 0 ? -rest : rest);
    return (float)total * emu_power_of_two((emu_u32)-unit);
}

#endif
