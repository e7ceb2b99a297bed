/* One block-scaled instruction of a matrix unit, as Blackwell has for MXFP8, MXFP4 and NVFP4. This
 * is the definition: vector kernels must give its bits.
 *
 * Each input word holds both an element and its scale. An fp8 or fp4 value leaves the low 12 bits
 * of an f32 zero, and the top 12 bits of an f32 are enough for any e8m0 or e4m3 scale.
 */
#ifndef EMU_BLOCK_SCALED_H
#define EMU_BLOCK_SCALED_H

#define EMU_MAX_SCALED_TERMS 64
#define EMU_SCALE_BITS 0xFFFu
#define EMU_SCALE_SHIFT 20

EMU_INLINE float emu_with_scale(float element, float scale) {
    return emu_float((emu_bits(element) & ~EMU_SCALE_BITS) | emu_bits(scale) >> EMU_SCALE_SHIFT);
}

EMU_INLINE float emu_element_of(float word) {
    return emu_float(emu_bits(word) & ~EMU_SCALE_BITS);
}

EMU_INLINE float emu_scale_of(float word) {
    return emu_float(emu_bits(word) << EMU_SCALE_SHIFT);
}

/* A scale's exponent. emu_exponent will not do, since e8m0's least value is subnormal in f32. */
EMU_INLINE emu_s32 emu_scale_exponent(emu_unit unit, float scale) {
    return emu_larger((emu_s32)(emu_bits(scale) << 1 >> 24) - 127, unit.least_scale);
}

/* x / 2^emu_exponent(x). */
EMU_INLINE float emu_mantissa(float x) {
    return emu_copysign((float)(emu_s32)emu_significand(x) * 0x1p-23f, x);
}

/* x * 2^shift, truncated. Clamping the shift changes no result for the values used here. */
EMU_INLINE emu_s64 emu_truncated(float x, emu_s32 shift) {
    return (emu_s64)(x * emu_float((emu_u32)(127 + emu_smaller(emu_larger(shift, -64), 64)) << 23));
}

/* c + the sum of the scaled products. Each run of `exact_run` products is summed exactly and then
 * scaled. For alignment, a run's exponent is that of its two scales, plus that of its product if
 * the run has only one. */
EMU_INLINE float emu_block_scaled_dot(emu_unit unit, const float *a, const float *b, float c) {
    float values[EMU_MAX_UNIT_TERMS], not_finite = emu_abs(c) < EMU_INFINITY ? 0.0f : c;
    emu_s32 exponents[EMU_MAX_UNIT_TERMS], top = unit.least_exponent;
    if (c != 0.0f) top = emu_larger(top, emu_exponent(c));
    const int runs = unit.terms / unit.exact_run;
    for (int run = 0; run < runs; run++) {
        const int first = run * unit.exact_run;
        float sum = 0.0f, scale_a = emu_scale_of(a[first]), scale_b = emu_scale_of(b[first]);
        int has_product = 0;
        for (int h = first; h < first + unit.exact_run; h++) {
            float product = emu_element_of(a[h]) * emu_element_of(b[h]);
            sum += product;
            has_product |= product != 0.0f;
        }
        emu_s32 exponent = emu_scale_exponent(unit, scale_a) + emu_scale_exponent(unit, scale_b);
        if (unit.exact_run == 1)
            exponent += emu_larger(emu_exponent(emu_element_of(a[first])), unit.least_a) +
                        emu_larger(emu_exponent(emu_element_of(b[first])), unit.least_b);
        if (has_product && scale_a != 0.0f && scale_b != 0.0f) top = emu_larger(top, exponent);
        values[run] = sum * emu_mantissa(scale_a) * emu_mantissa(scale_b);
        exponents[run] = emu_exponent(scale_a) + emu_exponent(scale_b);
        if (!(emu_abs(sum) < EMU_INFINITY)) not_finite += values[run];
        if (scale_a != scale_a || scale_b != scale_b) not_finite = EMU_NAN;
    }
    if (not_finite != 0.0f) return not_finite;

    const emu_s32 lsb = top - unit.fraction_bits;
    emu_s64 total = emu_truncated(emu_mantissa(c), emu_exponent(c) - lsb);
    for (int run = 0; run < runs; run++)
        total += emu_truncated(values[run], exponents[run] - lsb);
    return emu_unit_result(unit, total, lsb);
}

#endif
