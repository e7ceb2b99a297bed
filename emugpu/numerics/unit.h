/* One instruction of a matrix unit (a tensor core or DPAS). This is the definition: vector kernels
 * must give its bits.
 *
 * The instruction's `terms` products are exact. They are aligned to the largest exponent among
 * them, truncated `fraction_bits` below it, and added as integers. devices/units.py explains each
 * parameter.
 */
#ifndef EMU_UNIT_H
#define EMU_UNIT_H

#define EMU_MAX_UNIT_TERMS 32

typedef struct {
    int terms, fraction_bits, floors, adds_late, rounds_nearest, result_bits, least_exponent;
    int flushes, sums_f16;
    int least_a, least_b; /* the least normal exponents of the formats of a and b */
    int exact_run, least_scale; /* for block_scaled.h; both 0 without scales */
} emu_unit;

/* Whether the unit floors its products, adds the sum last and rounds once to f32, as DPAS does. */
EMU_INLINE int emu_unit_adds_as_dpas(emu_unit unit) {
    return unit.floors && unit.adds_late && unit.rounds_nearest && unit.result_bits == 23 &&
           !unit.sums_f16;
}

/* An input as the unit reads it: truncated to 11 significant bits, which is the most that any input
 * format has, and with subnormals flushed if the unit does so. */
EMU_INLINE float emu_unit_input(emu_unit unit, float x) {
    float kept = emu_truncate_tf32(x);
    return unit.flushes && emu_abs(kept) < 0x1p-126f ? emu_copysign(0.0f, kept) : kept;
}

EMU_INLINE emu_s32 emu_larger(emu_s32 a, emu_s32 b) { return a > b ? a : b; }
EMU_INLINE emu_s32 emu_smaller(emu_s32 a, emu_s32 b) { return a < b ? a : b; }

/* |x| in units of 2^(emu_exponent(x) - 23). */
EMU_INLINE emu_u32 emu_significand(float x) {
    emu_u32 size = emu_bits(x) & ~EMU_SIGN;
    return size < 0x800000u ? size : (size & 0x7FFFFFu) | 0x800000u;
}

/* `size` with the sign of `sign`, shifted right: floored or truncated, as the unit does. */
EMU_INLINE emu_s32 emu_shift_right(emu_unit unit, emu_u32 size, emu_u32 sign, emu_s32 shift) {
    emu_s32 count = emu_smaller(emu_larger(shift, 0), 31), value = (emu_s32)size;
    if (unit.floors) return (sign & EMU_SIGN ? -value : value) >> count;
    return sign & EMU_SIGN ? -(value >> count) : value >> count;
}

/* total * 2^lsb, rounded to the accumulator's type. A zero result is always +0. */
EMU_INLINE float emu_unit_result(emu_unit unit, emu_s64 total, emu_s32 lsb) {
    if (total == 0) return 0.0f;
    emu_u64 size = (emu_u64)(total < 0 ? -total : total);
    emu_s32 zeros = emu_leading_zeros(size);
    emu_s32 own = lsb + 63 - zeros, exponent = emu_larger(own, unit.sums_f16 ? -14 : -126);
    emu_s32 dropped = 63 - unit.result_bits + exponent - own;
    size <<= zeros;
    emu_u64 kept = dropped < 64 ? size >> dropped : 0;
    emu_u64 rest = dropped > 64 ? 0 : size << (64 - dropped);
    if (unit.rounds_nearest) kept += (rest | (kept & 1)) > (emu_u64)1 << 63;
    if (kept == 0) return 0.0f;
    /* Scale in two exact steps, since the result's ulp may be subnormal. */
    float unscaled = (float)(emu_s32)kept * emu_float((emu_u32)(127 - unit.result_bits) << 23);
    float result = unscaled * emu_float((emu_u32)emu_smaller(exponent + 127, 255) << 23);
    if (unit.sums_f16 && result >= 0x1p16f) result = EMU_INFINITY;
    return total < 0 ? -result : result;
}

/* value / 2^shift, rounded to odd: the lowest bit is a sticky bit for a later rounding. */
EMU_INLINE emu_s64 emu_shift_to_odd(emu_s64 value, emu_s32 shift) {
    emu_s32 count = emu_smaller(shift, 62);
    return value >> count | ((value & (((emu_s64)1 << count) - 1)) != 0);
}

/* total * 2^lsb + c, rounded once. */
EMU_INLINE float emu_unit_add_late(emu_unit unit, emu_s64 total, emu_s32 lsb, float c) {
    if (c == 0.0f) return emu_unit_result(unit, total, lsb);
    emu_s64 size_c = (emu_s64)emu_significand(c) << 37, addend = c < 0.0f ? -size_c : size_c;
    emu_s32 c_lsb = emu_exponent(c) - 60;
    if (total == 0) return emu_unit_result(unit, addend, c_lsb);
    emu_s32 room = emu_leading_zeros((emu_u64)(total < 0 ? -total : total)) - 3;
    emu_s64 products = total * ((emu_s64)1 << room);
    emu_s32 sum_lsb = lsb - room, common = emu_larger(sum_lsb, c_lsb);
    return emu_unit_result(unit,
                           emu_shift_to_odd(products, common - sum_lsb) +
                               emu_shift_to_odd(addend, common - c_lsb),
                           common);
}

/* a * b + c, rounded once to f16. emu_fma_f16 is faster, but needs a product that f32 holds. */
EMU_INLINE float emu_fma_to_f16(float a, float b, float c) {
    emu_unit to_f16 = {.rounds_nearest = 1, .result_bits = 10, .sums_f16 = 1};
    float in_f32 = emu_fma(a, b, c);
    if (!(emu_abs(in_f32) < EMU_INFINITY)) return in_f32;
    emu_s64 size = (emu_s64)emu_significand(a) * emu_significand(b);
    emu_s64 product = (emu_bits(a) ^ emu_bits(b)) & EMU_SIGN ? -size : size;
    emu_s32 lsb = emu_exponent(a) + emu_exponent(b) - 46;
    return emu_copysign(emu_unit_add_late(to_f16, product, lsb, c), in_f32);
}

/* c + the sum of a[h] * b[h] over one instruction. a and b have been through emu_unit_input. */
EMU_INLINE float emu_unit_dot(emu_unit unit, const float *a, const float *b, float c) {
    emu_s32 exponent_c = emu_larger(emu_exponent(c), unit.sums_f16 ? -14 : -126);
    emu_s32 top = unit.least_exponent;
    if (!unit.adds_late && c != 0.0f) top = emu_larger(top, exponent_c);
    float not_finite = emu_abs(c) < EMU_INFINITY ? 0.0f : c;
    for (int h = 0; h < unit.terms; h++) {
        emu_s32 exponent = emu_larger(emu_exponent(a[h]), unit.least_a) +
                           emu_larger(emu_exponent(b[h]), unit.least_b);
        if (a[h] != 0.0f && b[h] != 0.0f) top = emu_larger(top, exponent);
        if (!(emu_abs(a[h]) < EMU_INFINITY && emu_abs(b[h]) < EMU_INFINITY))
            not_finite += a[h] * b[h];
    }
    if (not_finite != 0.0f) return not_finite;

    /* Each product is first written with 28 fraction bits, the most that any unit keeps. */
    emu_s32 spare = 28 - unit.fraction_bits;
    emu_s64 total = 0;
    for (int h = 0; h < unit.terms; h++) {
        emu_u32 product = (emu_significand(a[h]) >> 9) * (emu_significand(b[h]) >> 9);
        total += emu_shift_right(unit, product, emu_bits(a[h]) ^ emu_bits(b[h]),
                                 top - emu_exponent(a[h]) - emu_exponent(b[h]) + spare);
    }
    if (unit.adds_late) return emu_unit_add_late(unit, total, top - unit.fraction_bits, c);
    total += emu_shift_right(unit, emu_significand(c) << 5, emu_bits(c),
                             top - emu_exponent(c) + spare);
    return emu_unit_result(unit, total, top - unit.fraction_bits);
}

#endif
