/* The micro-ops of the common arithmetic instructions. compute.c defines what they must give. */
#include "micro_ops.h"

static int sources_of(const xe_instruction *in) { return xe_signature_of(in).sources; }

/* The general registers, a0, the flags, and accumulators that hold no more than they show. */
static int is_plain(const xe_operand *operand) {
    return operand->file == XE_GRF && operand->value < XE_AWAKE_AT;
}

static int has_plain_operands(const xe_instruction *in) {
    for (int i = 0; i < sources_of(in); i++)
        if (!is_plain(&in->src[i]) &&
            (in->src[i].file != XE_IMMEDIATE || xe_is_packed(in->src[i].type)))
            return 0;
    if (in->opcode == XE_CMP)
        return in->dst.file == XE_ABSENT || (in->dst.file == XE_GRF && in->dst.value < XE_ACC_AT);
    return is_plain(&in->dst) &&
           !(xe_is_accumulator(&in->dst) && (in->dst.type == XE_D || in->dst.type == XE_UD));
}

static int has_modifiers(const xe_instruction *in, unsigned modifiers) {
    return (in->src[0].modifier | in->src[1].modifier | in->src[2].modifier) & modifiers;
}

static unsigned load_integer(xe_builder *builder, int number, unsigned width) {
    const xe_operand *source = &builder->in->src[number];
    const unsigned value = xe_emit_load(builder, number, width, xe_is_signed(source->type));
    if (!(source->modifier & XE_NEGATE)) return value;
    const int is_logic = xe_signature_of(builder->in).takes & XE_IS_LOGIC;
    return xe_emit(builder, is_logic ? XE_OP_NOT : XE_OP_NEGATE, width, value, 0, 0);
}

/* `equal` is XE_OP_EQ or XE_OP_FEQ, which NE, LT and LE follow. */
static int compare(xe_builder *builder, enum xe_micro_kind equal, unsigned width, unsigned a,
                   unsigned b) {
    static const uint8_t AFTER_EQUAL[] = {
        [XE_NE] = 1, [XE_GT] = 2, [XE_GE] = 3, [XE_LT] = 2, [XE_LE] = 3};
    const xe_instruction *in = builder->in;
    if (in->condition < XE_EQ || in->condition > XE_LE) return 0;
    const int swaps = in->condition == XE_GT || in->condition == XE_GE;
    const unsigned mask = xe_emit(builder, equal + AFTER_EQUAL[in->condition], width, swaps ? b : a,
                                  swaps ? a : b, 0);
    if (in->dst.file != XE_ABSENT) xe_emit_store(builder, mask, width);
    xe_emit(builder, XE_OP_SET_FLAGS, width, mask, 0, 0);
    return 1;
}

static int is_minimum(const xe_instruction *in) {
    return in->condition == XE_LT || in->condition == XE_LE;
}
static int is_maximum(const xe_instruction *in) {
    return in->condition == XE_GT || in->condition == XE_GE;
}

/* cmp, min and max need lanes that hold both sources as signed numbers. */
static int lower_ordering(xe_builder *builder, unsigned width) {
    const xe_instruction *in = builder->in;
    const int same_types = in->src[0].type == in->src[1].type;
    const int needs_order = !(same_types && (in->condition == XE_EQ || in->condition == XE_NE));
    for (int i = 0; i < 2; i++)
        width = xe_most(width, xe_size(in->src[i].type)
                                   << (needs_order && !xe_is_signed(in->src[i].type)));
    if (width > 8 || has_modifiers(in, XE_NEGATE)) return 0;
    const unsigned a = load_integer(builder, 0, width), b = load_integer(builder, 1, width);
    if (in->opcode == XE_CMP) return compare(builder, XE_OP_EQ, width, a, b);
    if (!is_minimum(in) && !is_maximum(in)) return 0;
    xe_emit_store(builder, xe_emit(builder, is_minimum(in) ? XE_OP_MIN : XE_OP_MAX, width, a, b, 0),
                  width);
    return 1;
}

static int lower_shift(xe_builder *builder, unsigned width) {
    const xe_instruction *in = builder->in;
    const unsigned size = xe_size(in->src[0].type), is_left = in->opcode == XE_SHL;
    const int is_signed = xe_is_signed(in->src[0].type),
              keeps_sign = in->opcode == XE_ASR && is_signed;
    const int is_constant = in->src[1].file == XE_IMMEDIATE;
    width = xe_most(width, size);
    const unsigned count = in->src[1].value & (width == 8 ? 63 : 31);
    /* shr extends a signed source to 32 bits, and no further. */
    const int is_signed_shr = in->opcode == XE_SHR && is_signed;
    if (!is_constant || count >= 16 || is_signed_shr) width = xe_most(width, 4);
    if (has_modifiers(in, XE_NEGATE) || (is_signed_shr && width == 8 && size < 8)) return 0;
    const unsigned a = load_integer(builder, 0, width);
    const unsigned result =
        is_constant ? xe_emit(builder, keeps_sign ? XE_OP_SIGNED_EXTRACT : XE_OP_EXTRACT, width, a,
                              is_left ? count : 0, is_left ? 0 : count)
                    : xe_emit(builder,
                              is_left      ? XE_OP_SHL
                              : keeps_sign ? XE_OP_ASR
                                           : XE_OP_SHR,
                              width, a, load_integer(builder, 1, width), 0);
    xe_emit_store(builder, result, width);
    return 1;
}

/* The low bits of these results depend only on the low bits of their sources. */
static int lower_integer(xe_builder *builder) {
    static const uint8_t KINDS[128] = {
        [XE_MOV] = XE_OP_COPY,  [XE_SEL] = XE_OP_SELECT, [XE_ADD] = XE_OP_ADD,
        [XE_ADD3] = XE_OP_ADD3, [XE_MUL] = XE_OP_MUL,    [XE_MAD] = XE_OP_MAD,
        [XE_NOT] = XE_OP_NOT,   [XE_AND] = XE_OP_AND,    [XE_OR] = XE_OP_OR,
        [XE_XOR] = XE_OP_XOR,   [XE_BFN] = XE_OP_BFN};
    const xe_instruction *in = builder->in;
    unsigned width = xe_most(xe_size(in->dst.type), 2);
    if (in->saturate || has_modifiers(in, XE_ABSOLUTE)) return 0;
    if (in->opcode == XE_CMP) return lower_ordering(builder, 2);
    if (in->opcode == XE_SEL && in->condition) return lower_ordering(builder, width);
    if (in->opcode == XE_SHL || in->opcode == XE_SHR || in->opcode == XE_ASR)
        return lower_shift(builder, width);
    if (!KINDS[in->opcode]) return 0;

    if (in->opcode == XE_MOV && !in->src[0].modifier && xe_size(in->dst.type) == 1 &&
        in->src[0].file == XE_GRF && xe_stride(&in->src[0], in->lanes))
        width = 1;
    unsigned x[3] = {0};
    for (int i = 0; i < sources_of(in); i++) x[i] = load_integer(builder, i, width);
    if (in->opcode != XE_MOV) {
        x[0] = xe_emit(builder, KINDS[in->opcode], width, x[0], x[1], x[2]);
        builder->ops[builder->count - 1].detail = in->function;
    }
    xe_emit_store(builder, x[0], width);
    return 1;
}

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
    for (int i = 0; i < sources_of(in); i++) x[i] = load_bits(builder, i);
    xe_emit_store(builder, xe_emit(builder, kind, 2, x[0], x[1], x[2]), 2);
    return 1;
}

static int lower_float(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    const unsigned type = in->dst.type, size = xe_size(type);
    const int is_selection = in->opcode == XE_MOV || in->opcode == XE_SEL;
    const int keeps_bits = is_selection && !in->saturate && in->src[0].type == type &&
                           in->src[sources_of(in) - 1].type == type;
    if (keeps_bits && !in->condition && size > 1) {
        const unsigned first = load_bits(builder, 0);
        xe_emit_store(builder,
                      in->opcode == XE_MOV
                          ? first
                          : xe_emit(builder, XE_OP_SELECT, size, first, load_bits(builder, 1), 0),
                      size);
        return 1;
    }
    for (int i = 0; i < sources_of(in); i++)
        if (!fits_f32(in->src[i].type)) return 0;
    if (in->opcode != XE_CMP && !fits_f32(type)) return 0;
    if (in->opcode == XE_MOV) return store_f32(builder, load_f32(builder, 0));
    if (xe_precision(in) == XE_HF &&
        (in->opcode == XE_ADD || in->opcode == XE_MUL || in->opcode == XE_MAD))
        return lower_half(builder);
    if (in->opcode == XE_MAD) return lower_mad(builder);
    if (sources_of(in) != 2) return 0;

    const unsigned a = load_f32(builder, 0), b = load_f32(builder, 1);
    switch (in->opcode) {
    case XE_CMP: return compare(builder, XE_OP_FEQ, 4, a, b);
    case XE_ADD: return store_f32(builder, xe_emit(builder, XE_OP_FADD, 4, a, b, 0));
    case XE_MUL: return store_f32(builder, xe_emit(builder, XE_OP_FMUL, 4, a, b, 0));
    case XE_SEL:
        return keeps_bits && type == XE_F && (is_minimum(in) || is_maximum(in)) &&
               store_f32(builder,
                         xe_emit(builder, is_minimum(in) ? XE_OP_FMIN : XE_OP_FMAX, 4, a, b, 0));
    default: return 0;
    }
}

static int lower_integer_to_float(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    const unsigned type = in->src[0].type;
    return in->opcode == XE_MOV && fits_f32(in->dst.type) && xe_size(type) <= 4 &&
           !in->src[0].modifier &&
           store_f32(builder, xe_emit(builder, type == XE_UD ? XE_OP_FROM_U32 : XE_OP_FROM_S32, 4,
                                      load_integer(builder, 0, 4), 0, 0));
}

int xe_lower_arithmetic(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    if (in->acc_write || !has_plain_operands(in) ||
        (in->condition && in->opcode != XE_CMP && in->opcode != XE_SEL))
        return 0;
    if (xe_is_float(in->src[0].type)) return lower_float(builder);
    return xe_is_float(in->dst.type) && in->opcode != XE_CMP ? lower_integer_to_float(builder)
                                                             : lower_integer(builder);
}
