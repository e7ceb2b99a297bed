/* The epilogue steps other than the eltwise functions, and the list of all steps.
 *
 * A step maps an output x to its next value. y is the matching element of the step's operand. An
 * s32 is passed as the bit pattern of a float.
 */
#ifndef EMU_STEPS_H
#define EMU_STEPS_H

#define EMU_STEP(name) EMU_INLINE float name(float x, float y, float alpha, float beta)

EMU_STEP(step_add) { return x + y; }
EMU_STEP(step_sub) { return x - y; }
EMU_STEP(step_mul) { return x * y; }
/* Adding +0 turns a product of -0 into +0. A positive scalar, given as alpha, only multiplies. */
EMU_STEP(step_mul_add_zero) { return alpha > 0.0f ? x * y : emu_fma(x, y, 0.0f); }
EMU_STEP(step_mul_scaled) { return x * (alpha * y); }
EMU_STEP(step_div) { return x / y; }
EMU_STEP(step_min) { return y < x ? y : x; }
EMU_STEP(step_max) { return x < y ? y : x; }
EMU_STEP(step_ge) { return x >= y ? 1.0f : 0.0f; }
EMU_STEP(step_gt) { return x > y ? 1.0f : 0.0f; }
EMU_STEP(step_le) { return x <= y ? 1.0f : 0.0f; }
EMU_STEP(step_lt) { return x < y ? 1.0f : 0.0f; }
EMU_STEP(step_eq) { return x == y ? 1.0f : 0.0f; }
EMU_STEP(step_ne) { return x != y ? 1.0f : 0.0f; }
EMU_STEP(step_prelu) { return x > 0.0f ? x : x * y; }
EMU_STEP(step_dropout) { return y != 0.0f ? x * alpha : 0.0f; }

/* The ways of adding the old dst, y, which differ in what they round. */
EMU_STEP(step_sum) { return x + alpha * (y - beta); }
EMU_STEP(step_sum_f16) { return x + emu_round_f16(alpha * y); }
EMU_STEP(step_fused_sum) { return emu_fma(y, alpha, x); }
EMU_STEP(step_fused_sum_f16) { return emu_fma_f16(y, alpha, x); }
EMU_STEP(step_fused_scale) { return emu_fma(x, alpha, y * beta); }

/* f32 has over twice the precision of f16, so rounding twice is harmless here. */
EMU_STEP(step_add_f16) { return emu_round_f16(x + y); }
EMU_STEP(step_mul_f16) { return emu_round_f16(x * emu_round_f16(y)); }
EMU_STEP(step_round_f16) { return emu_round_f16(x); }
EMU_STEP(step_round_bf16) { return emu_round_bf16(x); }
EMU_STEP(step_round_tf32) { return emu_round_tf32(x); }
EMU_STEP(step_round_tf32_away) { return emu_round_tf32_away(x); }
EMU_STEP(step_cut_tf32) { return emu_truncate_tf32(x); }
EMU_STEP(step_mul_by_f16) { return x * emu_round_f16(y); }
EMU_STEP(step_mul_by_bf16) { return x * emu_round_bf16(y); }
EMU_STEP(step_mul_by_tf32) { return x * emu_round_tf32(y); }
EMU_STEP(step_attach_scale) { return emu_with_scale(x, y); }
EMU_STEP(step_flush_subnormal) { return emu_abs(x) < 0x1p-126f ? emu_copysign(0.0f, x) : x; }

EMU_STEP(step_from_s32) { return (float)(emu_s32)emu_bits(x); }
EMU_STEP(step_to_s32) { return emu_float((emu_u32)emu_to_s32(x)); }
EMU_STEP(step_add_s32) { return emu_float(emu_bits(x) + emu_bits(y)); }
EMU_STEP(step_sub_s32) { return emu_float(emu_bits(x) - emu_bits(y)); }

/* A select needs two operands, so it takes two steps. The first marks the outputs to replace with
 * one particular NaN, and the second replaces them. */
#define EMU_MARK 0x7FC5E1ECu
EMU_STEP(step_mark_unless) {
    return y == 0.0f ? emu_float(EMU_MARK) : emu_bits(x) == EMU_MARK ? EMU_NAN : x;
}
EMU_STEP(step_replace_marked) { return emu_bits(x) == EMU_MARK ? y : x; }

/* Stochastic rounding to a format with alpha fraction bits and the least normal exponent beta. The
 * nearer neighbour of x is the likelier result. y holds 32 random bits. */
EMU_STEP(step_stochastic) {
    emu_s32 below_normal = (emu_s32)beta - emu_exponent(x);
    emu_s32 dropped = 23 - (emu_s32)alpha + (below_normal > 0 ? below_normal : 0);
    emu_u32 mask = (1u << (dropped < 23 ? dropped : 23)) - 1u;
    float rounded = emu_float((emu_bits(x) + (emu_bits(y) & mask)) & ~mask);
    /* Below the format's least value, the neighbours are that value and zero. */
    float least = emu_float((emu_u32)(emu_s32)(beta + 127.0f) << 23) *
                  emu_float((emu_u32)(emu_s32)(127.0f - alpha) << 23);
    float chance = (float)(emu_s32)(emu_bits(y) >> 8) * 0x1p-24f;
    float tiny = emu_copysign(chance * least < emu_abs(x) ? least : 0.0f, x);
    return emu_abs(x) < EMU_INFINITY ? (dropped > 23 ? tiny : rounded) : x;
}

/* Clamp to [-alpha, alpha]. A NaN passes through. */
EMU_STEP(step_saturate) { return emu_abs(x) > alpha ? emu_copysign(alpha, x) : x; }
EMU_STEP(step_mul_reciprocal) { return x * (1.0f / y); }

#define EMU_EACH_STEP(X) \
    X(step_round_bf16) X(step_mark_unless) X(step_replace_marked) X(step_stochastic) \
    X(step_saturate) X(step_mul_reciprocal) X(step_round_tf32) X(step_cut_tf32) \
    X(step_mul_by_f16) X(step_mul_by_bf16) X(step_mul_by_tf32) X(step_sub_s32) \
    X(step_add) X(step_sub) X(step_mul) X(step_div) X(step_min) X(step_max) \
    X(step_ge) X(step_gt) X(step_le) X(step_lt) X(step_eq) X(step_ne) \
    X(step_round_tf32_away) \
    X(step_prelu) X(step_dropout) X(step_sum) X(step_sum_f16) X(step_fused_sum) \
    X(step_fused_sum_f16) X(step_fused_scale) X(step_add_f16) X(step_mul_f16) \
    X(step_round_f16) X(step_flush_subnormal) X(step_from_s32) X(step_to_s32) X(step_add_s32) \
    X(step_relu) X(step_abs) X(step_square) X(step_round) X(step_linear) X(step_clip) \
    X(step_clip_v2) X(step_bounded_relu) X(step_sqrt) X(step_exp) X(step_log) X(step_tanh) \
    X(step_pow) X(step_elu) X(step_logistic) X(step_swish) X(step_soft_relu) \
    X(step_logsigmoid) X(step_mish) X(step_hardsigmoid) X(step_hardswish) \
    X(step_gelu_tanh) X(step_gelu_erf) X(step_mul_add_zero) X(step_attach_scale) \
    X(step_mul_scaled) X(step_igc_exp) X(step_igc_logistic) X(step_igc_swish) \
    X(step_igc_gelu_tanh) X(step_igc_gelu_erf) X(step_igc_linear) X(step_igc_hardsigmoid) \
    X(step_igc_hardswish) X(step_igc_min) \
    X(step_xe_min) X(step_xe_max) X(step_xe_relu) X(step_xe_hardsigmoid) X(step_xe_hardswish) \
    X(step_xe_exp) X(step_xe_log) X(step_xe_elu) X(step_xe_logistic) X(step_xe_swish) \
    X(step_xe_gelu_tanh) X(step_xe_tanh) X(step_xe_soft_relu) X(step_xe_mish) \
    X(step_xe_gelu_erf) X(step_xe_pow)

#endif
