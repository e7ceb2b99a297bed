/* Conversions between the element types. Every float type widens exactly to double.
 *
 * A NaN always becomes the positive quiet NaN, since CPUs differ in the NaNs that they make. */
#include <math.h>

#include "operands.h"

static enum xe_rounding rounding(uint32_t control) { return control >> XE_ROUNDING_SHIFT & 3; }

static double flushed(double value, unsigned type, uint32_t control) {
    const double least_normal = type == XE_F && !(control & XE_KEEPS_F_SUBNORMALS)     ? 0x1p-126
                                : type == XE_HF && !(control & XE_KEEPS_HF_SUBNORMALS) ? 0x1p-14
                                : type == XE_DF && !(control & XE_KEEPS_DF_SUBNORMALS) ? 0x1p-1022
                                                                                       : 0;
    return fabs(value) < least_normal ? copysign(0, value) : value;
}

double xe_float_value(uint64_t bits, unsigned type, uint32_t control) {
    double value;
    switch (type) {
    case XE_DF: memcpy(&value, &bits, sizeof value); break;
    case XE_HF: value = emu_from_f16((uint32_t)bits); break;
    case XE_BF: value = emu_from_bf16((uint32_t)bits); break;
    case XE_BF8: value = emu_from_f8_e5m2((uint32_t)bits); break;
    case XE_HF8: value = emu_from_f8_e4m3((uint32_t)bits); break;
    default: value = emu_float((uint32_t)bits);
    }
    return flushed(value, type, control);
}

/* This does not depend on the CPU's rounding mode, which the instruction may have changed. */
static double to_whole(double x, enum xe_rounding mode) {
    if (mode != XE_NEAREST) return mode == XE_UP ? ceil(x) : mode == XE_DOWN ? floor(x) : trunc(x);
    return fabs(x - trunc(x)) == 0.5 ? 2 * round(x / 2) : round(x);
}

typedef struct { int fraction_bits, least_exponent; double largest; } format;

static float narrowed(double x, format to, enum xe_rounding mode) {
    if (x == 0 || !isfinite(x)) return (float)x;
    const int exponent = ilogb(x) > to.least_exponent ? ilogb(x) : to.least_exponent;
    const double ulp = ldexp(1, exponent - to.fraction_bits);
    /* Far below the least subnormal, the division could underflow. Only the sign matters there. */
    const double whole = to_whole(fabs(x) < ulp / 4 ? copysign(0.25, x) : x / ulp, mode);
    if (fabs(whole * ulp) <= to.largest) return (float)(whole * ulp);
    const int overflows = mode == XE_NEAREST || mode == (x > 0 ? XE_UP : XE_DOWN);
    return (float)copysign(overflows ? INFINITY : to.largest, x);
}

/* Only f and hf follow cr0's rounding mode. */
uint64_t xe_float_bits(double x, unsigned type, uint32_t control) {
    static const format F = {23, -126, 0x1.fffffep127}, TF32 = {10, -126, 0x1.ffcp127},
                        BF = {7, -126, 0x1.fep127}, HF = {10, -14, 65504}, BF8 = {2, -14, 57344},
                        HF8 = {3, -6, 448};
    uint64_t bits;
    if (x != x) x = NAN;
    switch (type) {
    case XE_DF: x = flushed(x, type, control); return memcpy(&bits, &x, sizeof x), bits;
    case XE_F:
        if (rounding(control) == XE_NEAREST || (float)x == x) x = (float)x;
        else x = narrowed(x, F, rounding(control));
        return emu_bits((float)flushed(x, type, control));
    case XE_HF:
        return emu_to_f16((float)flushed(narrowed(x, HF, rounding(control)), type, control));
    case XE_BF: return emu_bits(narrowed(x, BF, XE_NEAREST)) >> 16;
    case XE_BF8: return emu_to_f8_e5m2(narrowed(x, BF8, XE_NEAREST));
    case XE_HF8: return emu_to_f8_e4m3(narrowed(x, HF8, XE_NEAREST));
    default: return emu_bits(narrowed(x, TF32, XE_NEAREST));
    }
}

/* The result is beyond every integer type if the float is. */
xe_wide xe_float_to_integer(double x, uint32_t control) {
    if (x != x) return 0;
    const double whole = to_whole(x, control & XE_ROUNDS_TO_INTEGER ? rounding(control) : XE_ZERO);
    if (fabs(whole) < 0x1p63) return (int64_t)whole;
    return whole > 0 && whole < 0x1p64 ? (uint64_t)whole
                                       : (whole > 0 ? 1 : -1) * ((xe_wide)1 << 64);
}

uint64_t xe_saturated(xe_wide value, unsigned type) {
    const int bits = 8 * (int)xe_size(type) - (xe_is_signed(type) != 0);
    const xe_wide most = ((xe_wide)1 << bits) - 1, least = xe_is_signed(type) ? -most - 1 : 0;
    return (uint64_t)(value < least ? least : value > most ? most : value);
}
