/* The eltwise (activation) functions, in the subset common to C and OpenCL C. Needs functions.h.
 *
 * All epilogue steps share one signature, so most of these ignore some arguments. Where a formula
 * would give 0 times infinity for an infinite x, the functions that are built on exp, tanh or erf
 * give their limit.
 */
#ifndef EMU_ELTWISE_H
#define EMU_ELTWISE_H

/* x * gate, but a signed zero if the gate is 0, even for an infinite x. */
EMU_INLINE float emu_gated(float x, float gate) {
    return (gate == 0.0f ? emu_float(emu_bits(x) & EMU_SIGN) : x) * gate;
}

/* Only e^-|x| is formed, so nothing overflows and the lower tail keeps its precision. */
EMU_INLINE float emu_logistic(float x) {
    float e = emu_exp(-emu_abs(x));
    return (x < 0.0f ? e : 1.0f) / (1.0f + e);
}

/* Without a slope this is the GPU's max(x, 0), which turns NaN into 0. */
EMU_INLINE float step_relu(float x, float y, float alpha, float beta) {
    emu_u32 sloped = alpha == 0.0f ? 0u : ~0u;
    return x > 0.0f ? x : emu_float(emu_bits(x * alpha) & sloped);
}

EMU_INLINE float step_abs(float x, float y, float alpha, float beta) { return emu_abs(x); }
EMU_INLINE float step_square(float x, float y, float alpha, float beta) { return x * x; }
EMU_INLINE float step_round(float x, float y, float alpha, float beta) { return emu_rint(x); }

/* Two roundings: the GPU does not fuse this one. */
EMU_INLINE float step_linear(float x, float y, float alpha, float beta) { return x * alpha + beta; }

EMU_INLINE float step_clip(float x, float y, float alpha, float beta) {
    return emu_at_most(x > alpha ? x : alpha, beta);
}

EMU_INLINE float step_clip_v2(float x, float y, float alpha, float beta) {
    float raised = x > alpha ? x : alpha;
    return raised < beta ? raised : beta;
}

EMU_INLINE float step_bounded_relu(float x, float y, float alpha, float beta) {
    return step_clip(x, y, 0.0f, alpha);
}

EMU_INLINE float step_sqrt(float x, float y, float alpha, float beta) { return emu_sqrt(x); }
EMU_INLINE float step_exp(float x, float y, float alpha, float beta) { return emu_exp(x); }
EMU_INLINE float step_log(float x, float y, float alpha, float beta) { return emu_log(x); }
EMU_INLINE float step_tanh(float x, float y, float alpha, float beta) { return emu_tanh(x); }

EMU_INLINE float step_pow(float x, float y, float alpha, float beta) {
    return alpha * emu_pow(x, beta);
}

EMU_INLINE float step_elu(float x, float y, float alpha, float beta) {
    float below = alpha * emu_expm1(x);
    return x > 0.0f ? x : below;
}

EMU_INLINE float step_logistic(float x, float y, float alpha, float beta) {
    return emu_logistic(x);
}

EMU_INLINE float step_swish(float x, float y, float alpha, float beta) {
    return emu_gated(x, emu_logistic(alpha * x));
}

EMU_INLINE float step_soft_relu(float x, float y, float alpha, float beta) {
    float e = emu_exp(alpha * x);
    float soft = emu_log1p(e) / alpha;
    return e == EMU_INFINITY ? x : soft;
}

EMU_INLINE float step_logsigmoid(float x, float y, float alpha, float beta) {
    return -step_soft_relu(-x, y, 1.0f, beta);
}

/* tanh(log1p(e)) = n / (n + 2), where n = e (e + 2). */
EMU_INLINE float step_mish(float x, float y, float alpha, float beta) {
    float e = emu_exp(emu_at_most(x, 20.0f));
    float n = emu_fma(e, e, 2.0f * e);
    return emu_gated(x, n / (n + 2.0f));
}

/* Without the test for NaN, Intel's compiler makes this a saturation, which turns NaN into 0. */
EMU_INLINE float emu_clamp_to_unit(float x) {
    return x != x ? x : emu_at_most(x <= 0.0f ? 0.0f : x, 1.0f);
}

EMU_INLINE float step_hardsigmoid(float x, float y, float alpha, float beta) {
    return emu_clamp_to_unit(step_linear(x, y, alpha, beta));
}

EMU_INLINE float step_hardswish(float x, float y, float alpha, float beta) {
    return x * step_hardsigmoid(x, y, alpha, beta);
}

EMU_INLINE float step_gelu_tanh(float x, float y, float alpha, float beta) {
    const float sqrt_2_over_pi = 0x1.988454p-1f;
    float inner = sqrt_2_over_pi * x * (1.0f + 0.044715f * x * x);
    return emu_gated(0.5f * x, 1.0f + emu_tanh(inner));
}

EMU_INLINE float step_gelu_erf(float x, float y, float alpha, float beta) {
    const float sqrt_half = 0x1.6a09e6p-1f;
    return emu_gated(0.5f * x, 1.0f + emu_erf(sqrt_half * x));
}

#endif
