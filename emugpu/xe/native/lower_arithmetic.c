/* The micro-ops of the common arithmetic instructions, but for those in lower_floats.c. compute.c
 * defines what they must give. */
#include "micro_ops.h"

/* The general registers, a0, the flags, and accumulators that hold no more than they show. */
static int is_plain(const xe_operand *operand) {
    return operand->file == XE_GRF && operand->value < XE_AWAKE_AT;
}

static int has_plain_sources(const xe_instruction *in) {
    const int unpacks = in->opcode == XE_MOV && !xe_is_float(in->src[0].type);
    for (int i = 0; i < xe_sources_of(in); i++)
        if (!is_plain(&in->src[i]) &&
            (in->src[i].file != XE_IMMEDIATE || (xe_is_packed(in->src[i].type) && !unpacks)))
            return 0;
    return 1;
}

static int writes_flags(const xe_instruction *in) {
    return in->opcode == XE_CMP || (in->condition && in->opcode != XE_SEL && in->opcode != XE_CSEL);
}

static int has_plain_destination(const xe_instruction *in) {
    if (writes_flags(in))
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
unsigned xe_emit_condition(xe_builder *builder, enum xe_micro_kind equal, unsigned width,
                           unsigned a, unsigned b) {
    static const uint8_t AFTER_EQUAL[] = {
        [XE_NE] = 1, [XE_GT] = 2, [XE_GE] = 3, [XE_LT] = 2, [XE_LE] = 3};
    const unsigned condition = builder->in->condition;
    const int swaps = condition == XE_GT || condition == XE_GE;
    return xe_emit(builder, equal + AFTER_EQUAL[condition], width, swaps ? b : a, swaps ? a : b, 0);
}

int xe_lower_compare(xe_builder *builder, enum xe_micro_kind equal, unsigned width, unsigned a,
                     unsigned b) {
    const xe_instruction *in = builder->in;
    if (!in->condition) return 0;
    const unsigned mask = xe_emit_condition(builder, equal, width, a, b);
    if (in->dst.file != XE_ABSENT) xe_emit_store(builder, mask, width);
    xe_emit(builder, XE_OP_SET_FLAGS, width, mask, 0, 0);
    return 1;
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
    if (in->opcode == XE_CMP) return xe_lower_compare(builder, XE_OP_EQ, width, a, b);
    if (!xe_is_minimum(in) && !xe_is_maximum(in)) return 0;
    const enum xe_micro_kind kind = xe_is_minimum(in) ? XE_OP_MIN : XE_OP_MAX;
    xe_emit_store(builder, xe_emit(builder, kind, width, a, b, 0), width);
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

static int lower_field_move(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    const xe_operand *constant = &in->src[1];
    if (in->opcode == XE_MOV) return xe_emit_field_move(builder, 0, ~0u);
    if (constant->file != XE_IMMEDIATE || constant->modifier) return 0;
    const unsigned value = (unsigned)xe_integer_value(constant->value, constant->type);
    if (in->opcode == XE_AND) return xe_emit_field_move(builder, 0, value);
    return in->opcode == XE_SHR && xe_emit_field_move(builder, value, ~0u);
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
    if (in->dst.file == XE_GRF && lower_field_move(builder)) return 1;
    if (in->opcode == XE_CMP) return lower_ordering(builder, 2);
    if (in->opcode == XE_SEL && in->condition) return lower_ordering(builder, width);
    /* Only a test for zero needs no more than the stored bits. */
    if (in->condition && (in->condition > XE_NE || width != xe_size(in->dst.type) ||
                          !KINDS[in->opcode]))
        return 0;
    if (in->opcode == XE_SHL || in->opcode == XE_SHR || in->opcode == XE_ASR)
        return lower_shift(builder, width);
    if (!KINDS[in->opcode]) return 0;

    if (in->opcode == XE_MOV && !in->src[0].modifier && xe_size(in->dst.type) == 1 &&
        in->src[0].file == XE_GRF && xe_stride(&in->src[0], in->lanes))
        width = 1;
    unsigned x[3] = {0};
    for (int i = 0; i < xe_sources_of(in); i++) x[i] = load_integer(builder, i, width);
    if (in->opcode != XE_MOV) {
        x[0] = xe_emit(builder, KINDS[in->opcode], width, x[0], x[1], x[2]);
        builder->ops[builder->count - 1].detail = in->function;
    }
    const unsigned mask = in->condition ? xe_emit_condition(builder, XE_OP_EQ, width, x[0],
                                                            xe_emit_constant(builder, 0, width))
                                        : 0;
    if (in->dst.file != XE_ABSENT) xe_emit_store(builder, x[0], width);
    if (in->condition) xe_emit(builder, XE_OP_SET_FLAGS, width, mask, 0, 0);
    return 1;
}

/* The pairs that multiply dwords, and add with a carry. */
static int lower_accumulation(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    const int is_mul = in->opcode == XE_MUL, is_macl = in->opcode == XE_MACL;
    if (!(is_mul || is_macl || in->opcode == XE_MACH || in->opcode == XE_ADDC) ||
        (in->dst.type != XE_D && in->dst.type != XE_UD) || in->dst.file != XE_GRF ||
        (is_mul ? !xe_is_accumulator(&in->dst) : in->dst.value >= XE_ACC_AT) ||
        (in->lanes > 1 && in->dst.hstride != 1) || (in->acc_write && (is_mul || is_macl)) ||
        in->saturate || in->condition || has_modifiers(in, XE_ABSOLUTE | XE_NEGATE))
        return 0;
    for (int i = 0; i < 2; i++)
        if (xe_is_float(in->src[i].type) || xe_size(in->src[i].type) > 4 ||
            xe_is_accumulator(&in->src[i]))
            return 0;
    const unsigned a = load_integer(builder, 0, 4), b = load_integer(builder, 1, 4);
    const unsigned result = xe_emit(builder, XE_OP_ACCUMULATE, 4, a, b, 0);
    builder->ops[builder->count - 1].detail =
        (xe_is_signed(in->src[0].type) ? 1 : 0) | (xe_is_signed(in->src[1].type) ? 2 : 0);
    if (!is_mul) xe_emit_store(builder, result, 4);
    return 1;
}

int xe_lower_arithmetic(xe_builder *builder) {
    const xe_instruction *in = builder->in;
    if (!has_plain_sources(in)) return 0;
    if (lower_accumulation(builder)) return 1;
    if (in->acc_write || in->condition > XE_LE) return 0;
    /* Such a move only waits for its source. */
    if (in->opcode == XE_MOV && in->dst.file == XE_ABSENT && !in->condition) return 1;
    if (!has_plain_destination(in) ||
        (writes_flags(in) && in->opcode != XE_CMP && xe_is_float(in->dst.type | in->src[0].type)))
        return 0;
    if (xe_is_float(in->src[0].type)) return xe_lower_float(builder);
    if (xe_is_float(in->dst.type) && in->opcode != XE_CMP)
        return xe_lower_integer_to_float(builder);
    return lower_integer(builder);
}
