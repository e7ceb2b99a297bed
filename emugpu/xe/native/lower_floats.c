/* The micro-ops of the common instructions on floats. compute.c defines what they must give. */
#include "micro_ops.h"

/* A float's bits, with its modifiers. */
static unsigned load_bits(xe_builder *builder, int number) {
    const xe_operand *source = &builder->in->src[number];
    const unsigned size = xe_size(source->type), value = xe_emit_load(builder, number, size, 0);
    const uint64_t sign = 1ull << (8 * size - 1);
    if (!source->modifier) return value;
    const enum xe_micro_kind kind = source->modifier == XE_ABSOLUTE ? XE_OP_AND
                                    : source->modifier == XE_NEGATE ? XE_OP_XOR
                                                                    : XE_OP_OR;
    return xe_emit(builder, kind, size, value,
                   xe_emit_constant(builder, kind == XE_OP_AND ? ~sign : sign, size), 0);
}

static unsigned load_f32(xe_builder *builder, int number) {
    const xe_operand *source = &builder->in->src[number];
    if (source->type == XE_F) return load_bits(builder, number);
    if (source->file == XE_IMMEDIATE) {
        const double value =
            xe_float_value(source->value & 0xFFFF, source->type, XE_KEEPS_SUBNORMALS);
        return xe_emit_constant(builder, xe_float_bits(value, XE_F, XE_KEEPS_SUBNORMALS), 4);
    }
    return xe_emit(builder, source->type == XE_HF ? XE_OP_FROM_F16 : XE_OP_FROM_BF16, 4,
                   load_bits(builder, number), 0, 0);
}

static int store_f32(xe_builder *builder, unsigned value) {
    const unsigned type = builder->in->dst.type;
    if (builder->in->saturate) value = xe_emit(builder, XE_OP_FSATURATE, 4, value, 0, 0);
    if (type != XE_F)
        value = xe_emit(builder, type == XE_HF ? XE_OP_TO_F16 : XE_OP_TO_BF16, 2, value, 0, 0);
    xe_emit_store(builder, value, xe_size(type));
    return 1;
}

static int fits_f32(unsigned type) { return type == XE_F || type == XE_HF || type == XE_BF; }

static int is_scalar_f32(const xe_instruction *in, int number) {
    const xe_operand *source = &in->src[number];
    return source->file == XE_GRF && source->type == XE_F && !source->modifier &&
           !xe_stride(source, in->lanes);
}

static int lower_mad(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    const unsigned addend = load_f32(builder, 0);
    for (int scalar = 2; scalar > 0; scalar--)
        if (is_scalar_f32(in, scalar))
            return store_f32(builder, xe_emit(builder, XE_OP_FMAD_SCALAR, 4, addend,
                                              load_f32(builder, 3 - scalar),
                                              (unsigned)in->src[scalar].value));
    const unsigned b = load_f32(builder, 1), c = load_f32(builder, 2);
    return store_f32(builder, xe_emit(builder, XE_OP_FMAD, 4, addend, b, c));
}

static int lower_half(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    const enum xe_micro_kind kind = in->opcode == XE_MAD   ? XE_OP_FMAD
                                    : in->opcode == XE_MUL ? XE_OP_FMUL
                                                           : XE_OP_FADD;
    unsigned x[3] = {0};
    if (in->saturate) return 0;
    for (int i = 0; i < xe_sources_of(in); i++) x[i] = load_bits(builder, i);
    xe_emit_store(builder, xe_emit(builder, kind, 2, x[0], x[1], x[2]), 2);
    return 1;
}

static int lower_csel(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    if (!in->condition || in->saturate || in->dst.type != XE_F || in->src[0].type != XE_F ||
        in->src[1].type != XE_F)
        return 0;
    const unsigned yes = load_bits(builder, 0), no = load_bits(builder, 1);
    const unsigned x = load_f32(builder, 2);
    const unsigned zero = xe_emit_constant(builder, 0, 4);
    const unsigned mask = xe_emit_condition(builder, XE_OP_FEQ, 4, x, zero);
    const unsigned chosen = xe_emit(builder, XE_OP_BFN, 4, no, yes, mask);
    builder->ops[builder->count - 1].detail = 0xCA; /* c ? b : a */
    return store_f32(builder, chosen);
}

static int lower_extreme(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    const unsigned size = xe_size(in->dst.type);
    if (in->dst.type == XE_BF || !(xe_is_minimum(in) || xe_is_maximum(in))) return 0;
    const unsigned a = load_bits(builder, 0), b = load_bits(builder, 1);
    const enum xe_micro_kind kind = xe_is_minimum(in) ? XE_OP_FMIN : XE_OP_FMAX;
    xe_emit_store(builder, xe_emit(builder, kind, size, a, b, 0), size);
    return 1;
}

/* Rounding a quotient to f and then to hf is the same as rounding it once. Not so for the rest. */
static int lower_function(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    const unsigned math = in->opcode == XE_MATH ? in->function : 0;
    if (in->opcode == XE_MOVI || math == XE_RSQTM || (math != XE_INV && xe_precision(in) != XE_F))
        return 0;
    return store_f32(builder, xe_emit(builder, math == XE_INV ? XE_OP_FINV : XE_OP_FUNCTION, 4,
                                      load_f32(builder, 0), 0, 0));
}

int xe_lower_float(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    const unsigned type = in->dst.type, size = xe_size(type);
    const int is_selection = in->opcode == XE_MOV || in->opcode == XE_SEL;
    const int keeps_bits = is_selection && !in->saturate && in->src[0].type == type &&
                           in->src[xe_sources_of(in) - 1].type == type;
    if (keeps_bits && !in->condition && size > 1) {
        const unsigned first = load_bits(builder, 0);
        xe_emit_store(builder,
                      in->opcode == XE_MOV
                          ? first
                          : xe_emit(builder, XE_OP_SELECT, size, first, load_bits(builder, 1), 0),
                      size);
        return 1;
    }
    for (int i = 0; i < xe_sources_of(in); i++)
        if (!fits_f32(in->src[i].type)) return 0;
    if (in->opcode != XE_CMP && !fits_f32(type)) return 0;
    if (in->opcode == XE_MOV) return store_f32(builder, load_f32(builder, 0));
    if (xe_precision(in) == XE_HF &&
        (in->opcode == XE_ADD || in->opcode == XE_MUL || in->opcode == XE_MAD))
        return lower_half(builder);
    if (in->opcode == XE_MAD) return lower_mad(builder);
    if (in->opcode == XE_CSEL) return lower_csel(builder);
    if (in->opcode == XE_SEL) return keeps_bits && lower_extreme(builder);
    if (xe_sources_of(in) == 1) return lower_function(builder);

    const unsigned a = load_f32(builder, 0), b = load_f32(builder, 1);
    switch (in->opcode) {
    case XE_CMP: return xe_lower_compare(builder, XE_OP_FEQ, 4, a, b);
    case XE_ADD: return store_f32(builder, xe_emit(builder, XE_OP_FADD, 4, a, b, 0));
    case XE_MUL: return store_f32(builder, xe_emit(builder, XE_OP_FMUL, 4, a, b, 0));
    default: return 0;
    }
}

int xe_lower_integer_to_float(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    const unsigned type = in->src[0].type;
    return in->opcode == XE_MOV && fits_f32(in->dst.type) && xe_size(type) <= 4 &&
           !in->src[0].modifier &&
           store_f32(builder, xe_emit(builder, type == XE_UD ? XE_OP_FROM_U32 : XE_OP_FROM_S32, 4,
                                      xe_emit_load(builder, 0, 4, xe_is_signed(type)), 0, 0));
}
