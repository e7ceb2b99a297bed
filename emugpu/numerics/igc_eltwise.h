/* The eltwise functions of oneDNN 3.13's kernels in OpenCL C, as Intel's compiler, IGC 2.40, builds
 * them. Needs base_two.h, eltwise.h and erf_table.h.
 */
#ifndef EMU_IGC_ELTWISE_H
#define EMU_IGC_ELTWISE_H

/* Cody-Waite reduction towards zero, and one `math.exp` for each part. */
EMU_INLINE float step_igc_exp(float x, float y, float alpha, float beta) {
    if (!(emu_abs(x) <= 105.0f)) return x < 0.0f ? 0.0f : x * EMU_INFINITY;
    float whole = (float)(emu_s32)(x * EMU_LOG2_E);
    float rest = emu_fma(whole, -0x1.7f7d1cp-20f, emu_fma(whole, -0x1.62e4p-1f, x));
    return emu_exp2_rounded(whole) * emu_exp2_rounded(rest * EMU_LOG2_E);
}

/* A short Taylor series about the nearest multiple of 1/128. */
EMU_INLINE float emu_igc_erf(float x) {
    if (x != x) return x;
    float size = emu_at_most(emu_abs(x), 0x1.f7p1f), index = emu_rint(size * 128.0f);
    float node = index * 0x1p-7f, step = size - node;
    float curve = emu_fma(size > 0x1p-32f ? step * step : 0.0f, -0x1.5555bcp-2f, node * -step);
    float slope = emu_float(emu_erf_slopes[(int)index]);
    float value = emu_float(emu_erf_values[(int)index]);
    return emu_copysign(emu_fma(emu_fma(curve, step, step), slope, value), x);
}

EMU_INLINE float step_igc_logistic(float x, float y, float alpha, float beta) {
    return 1.0f / (1.0f + step_igc_exp(-x, y, alpha, beta));
}

EMU_INLINE float step_igc_swish(float x, float y, float alpha, float beta) {
    return x / (1.0f + step_igc_exp(-alpha * x, y, alpha, beta));
}

EMU_INLINE float step_igc_gelu_tanh(float x, float y, float alpha, float beta) {
    float inner = 0x1.988454p0f * x * emu_fma(0.044715f * x, x, 1.0f);
    return x / (1.0f + step_igc_exp(-inner, y, alpha, beta));
}

EMU_INLINE float step_igc_gelu_erf(float x, float y, float alpha, float beta) {
    return 0.5f * x * (1.0f + emu_igc_erf(x * 0x1.6a09e6p-1f));
}

/* The compiler leaves this a comparison, but makes the GPU's max of its opposite. */
EMU_INLINE float step_igc_min(float x, float y, float alpha, float beta) { return x < y ? x : y; }

/* The compiler fuses the line in these. */
EMU_INLINE float step_igc_linear(float x, float y, float alpha, float beta) {
    return emu_fma(x, alpha, beta);
}

EMU_INLINE float step_igc_hardsigmoid(float x, float y, float alpha, float beta) {
    return emu_clamp_to_unit(emu_fma(x, alpha, beta));
}

EMU_INLINE float step_igc_hardswish(float x, float y, float alpha, float beta) {
    return x * step_igc_hardsigmoid(x, y, alpha, beta);
}

#endif
