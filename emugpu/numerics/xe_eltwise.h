/* The eltwise functions of oneDNN 3.13's generated kernels, one rounding for each instruction.
 * Needs base_two.h. The reciprocals stand for `math.inv`.
 *
 * Several are accurate only in absolute terms, and some give NaN for an infinite x.
 */
#ifndef EMU_XE_ELTWISE_H
#define EMU_XE_ELTWISE_H

/* The GPU's min and max ignore a NaN on either side, and put -0 below +0. */
EMU_INLINE float step_xe_min(float x, float y, float alpha, float beta) {
    if (x == y) return emu_float(emu_bits(x) | emu_bits(y));
    return y < x || x != x ? y : x;
}

EMU_INLINE float step_xe_max(float x, float y, float alpha, float beta) {
    if (x == y) return emu_float(emu_bits(x) & emu_bits(y));
    return x < y || x != x ? y : x;
}

EMU_INLINE float step_xe_relu(float x, float y, float alpha, float beta) {
    return x <= 0.0f ? 0.0f : x;
}

EMU_INLINE float step_xe_hardsigmoid(float x, float y, float alpha, float beta) {
    float line = x * alpha + beta;
    return line < 1.0f ? (line > 0.0f ? line : 0.0f) : 1.0f;
}

EMU_INLINE float step_xe_hardswish(float x, float y, float alpha, float beta) {
    return x * step_xe_hardsigmoid(x, y, alpha, beta);
}

EMU_INLINE float step_xe_exp(float x, float y, float alpha, float beta) {
    return emu_exp2_rounded(x * EMU_LOG2_E);
}

EMU_INLINE float step_xe_log(float x, float y, float alpha, float beta) {
    return emu_log2_rounded(x) * EMU_LN2;
}

EMU_INLINE float step_xe_elu(float x, float y, float alpha, float beta) {
    return x <= 0.0f ? (step_xe_exp(x, y, alpha, beta) - 1.0f) * alpha : x;
}

/* 1 / (1 + 2^power). */
EMU_INLINE float emu_xe_gate(float power) { return 1.0f / (emu_exp2_rounded(power) + 1.0f); }

EMU_INLINE float step_xe_logistic(float x, float y, float alpha, float beta) {
    return emu_xe_gate(x * -EMU_LOG2_E);
}

EMU_INLINE float step_xe_swish(float x, float y, float alpha, float beta) {
    return x * emu_xe_gate(x * (-EMU_LOG2_E * alpha));
}

EMU_INLINE float step_xe_gelu_tanh(float x, float y, float alpha, float beta) {
    float cubic = emu_fma(x * x * 0.044715f, x, x);
    return x * emu_xe_gate(cubic * (-2.0f * 0.7978845f * EMU_LOG2_E));
}

EMU_INLINE float step_xe_tanh(float x, float y, float alpha, float beta) {
    float grown = emu_exp2_rounded(emu_abs(x) * (2.0f * EMU_LOG2_E));
    float size = 1.0f - 1.0f / emu_fma(grown, 0.5f, 0.5f);
    return x >= 0.0f ? size : -size;
}

/* The real kernel tests only x for overflow, and not alpha * x as well (a hazard). */
EMU_INLINE float step_xe_soft_relu(float x, float y, float alpha, float beta) {
    float scaled = x * alpha;
    float soft = step_xe_log(step_xe_exp(scaled, y, alpha, beta) + 1.0f, y, alpha, beta);
    int fits = x <= 0x1.62e42ep6f && scaled <= 0x1.62e42ep6f;
    return (fits || scaled <= 0.0f ? soft : scaled) * (1.0f / alpha);
}

EMU_INLINE float step_xe_mish(float x, float y, float alpha, float beta) {
    return x * step_xe_tanh(step_xe_soft_relu(x, y, 1.0f, beta), y, alpha, beta);
}

/* Formula 7.1.26 of Abramowitz and Stegun, summed from the lowest power up. */
EMU_INLINE float step_xe_gelu_erf(float x, float y, float alpha, float beta) {
    float t = 1.0f / (emu_abs(x) * 0x1.6a09e6p-1f * 0.3275911f + 1.0f);
    float t2 = t * t, t3 = t2 * t, t4 = t3 * t, t5 = t4 * t;
    float sum = t * 0.254829592f + t2 * -0.284496736f + t3 * 1.421413741f + t4 * -1.453152027f +
                t5 * 1.061405429f;
    float tail = emu_exp2_rounded(x * x * (-0.5f * EMU_LOG2_E)) * sum * x * 0.5f;
    return x <= 0.0f ? tail : x - tail;
}

EMU_INLINE float step_xe_pow(float x, float y, float alpha, float beta) {
    float base = emu_rint(beta) == beta ? emu_abs(x) : x;
    float power = emu_exp2_rounded(emu_log2_rounded(base) * beta);
    int is_odd = emu_abs(beta) < 0x1p24f && ((emu_s32)beta & 1);
    return (is_odd && x < 0.0f ? -power : power) * alpha;
}

#endif
