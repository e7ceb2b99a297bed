/* Emitting the micro-ops that bring a region into contiguous lanes of one width, and back. */
#include "micro_ops.h"

static xe_micro_op *last(xe_builder *builder) { return &builder->ops[builder->count - 1]; }

/* Floats compute in f32, and a narrowing step reads a whole vector. */
static const xe_micro_table *table_for(const xe_builder *builder, enum xe_micro_kind kind,
                                       unsigned width) {
    const unsigned widest = kind >= XE_OP_FADD ? 4 : kind == XE_OP_NARROW ? 2 * width : width;
    const xe_micro_table *wide = builder->wide_table;
    return wide && builder->in->lanes * widest >= wide->vector_bytes ? wide : builder->table;
}

/* Each micro-op has a temporary of its own. */
unsigned xe_emit(xe_builder *builder, enum xe_micro_kind kind, unsigned width, unsigned a,
                 unsigned b, unsigned c) {
    const xe_forms forms = table_for(builder, kind, width)->forms[kind][__builtin_ctz(width)];
    const unsigned lanes = builder->in->lanes,
                   dst = XE_TEMPORARIES_AT + builder->count * XE_TEMPORARY_BYTES;
    const int is_single = lanes == 1 && forms.one;
    builder->ops[builder->count++] = (xe_micro_op){is_single ? forms.one : forms.vector, dst, lanes,
                                                   .pc = builder->pc, .src = {a, b, c}};
    builder->last_is_exact =
        kind != XE_OP_SCALAR && kind != XE_OP_SIGNED_SCALAR &&
        (is_single || (lanes >= 8 && lanes * width >= builder->table->vector_bytes));
    return dst;
}

unsigned xe_emit_constant(xe_builder *builder, uint64_t bits, unsigned width) {
    const unsigned result = xe_emit(builder, XE_OP_CONSTANT, width, 0, 0, 0);
    last(builder)->constant = bits;
    return result;
}

static unsigned resized(xe_builder *builder, unsigned value, unsigned from, unsigned to,
                        int is_signed) {
    if (builder->in->lanes == 1)
        return from >= to ? value
                          : xe_emit(builder, is_signed ? XE_OP_SIGNED_SCALAR : XE_OP_SCALAR, from,
                                    value, 0, 0);
    for (; from < to; from *= 2)
        value =
            xe_emit(builder, is_signed ? XE_OP_SIGNED_WIDEN : XE_OP_WIDEN, 2 * from, value, 0, 0);
    for (; from > to; from /= 2) value = xe_emit(builder, XE_OP_NARROW, from / 2, value, 0, 0);
    return value;
}

/* The elements between a region's lanes, or -1 if that varies. */
int xe_stride(const xe_operand *source, unsigned lanes) {
    const uint32_t stride = lanes > 1 ? xe_element(source, 1) : 0;
    if (source->width == 1 || source->width >= lanes) return (int)stride;
    return source->vstride == source->width * stride ? (int)stride : -1;
}

/* A strided element is a field of a wider lane. Returns that lane's bytes, or 0 if there is none.
 */
static unsigned enclosing_width(const xe_operand *operand, int stride) {
    const unsigned size = xe_size(operand->type), width = size * (unsigned)stride;
    return stride > 0 && width <= 8 && !(width & (width - 1)) && operand->value % size == 0 ? width
                                                                                            : 0;
}

/* A source's bits, extended or truncated to `width`, without its modifiers. */
unsigned xe_emit_load(xe_builder *builder, int number, unsigned width, int is_signed) {
    const xe_operand *source = &builder->in->src[number];
    const unsigned size = xe_size(source->type), at = (unsigned)source->value;
    if (xe_is_packed(source->type)) return xe_emit(builder, XE_OP_UNPACK, width, 0, 0, 0);
    if (source->file == XE_IMMEDIATE) {
        const unsigned type = (is_signed ? XE_B : XE_UB) + __builtin_ctz(size);
        return xe_emit_constant(builder, (uint64_t)xe_integer_value(source->value, type), width);
    }
    const int stride = xe_stride(source, builder->in->lanes);
    if (stride == 0) {
        const unsigned scalar =
            size < width
                ? xe_emit(builder, is_signed ? XE_OP_SIGNED_SCALAR : XE_OP_SCALAR, size, at, 0, 0)
                : at;
        return builder->in->lanes == 1 ? scalar
                                       : xe_emit(builder, XE_OP_BROADCAST, width, scalar, 0, 0);
    }
    if (stride == 1) return resized(builder, at, size, width, is_signed);

    const unsigned enclosing = enclosing_width(source, stride);
    if (!enclosing) {
        const unsigned gathered = xe_emit(builder, XE_OP_GATHER, size, 0, 0, 0);
        last(builder)->detail = (uint8_t)number;
        return resized(builder, gathered, size, width, is_signed);
    }
    const unsigned below = at % enclosing;
    unsigned value = at - below;
    if (below || size < width)
        value = xe_emit(builder, is_signed ? XE_OP_SIGNED_EXTRACT : XE_OP_EXTRACT, enclosing, value,
                        8 * (enclosing - size - below), 8 * (enclosing - size));
    return resized(builder, value, enclosing, width, is_signed);
}

/* Whether writing the first lanes could change what later lanes read. */
static int overwrites_a_source(const xe_instruction *in) {
    const xe_operand *dst = &in->dst;
    const int64_t size = xe_size(dst->type),
                  end = dst->value + ((in->lanes - 1) * dst->hstride + 1) * size;
    for (int i = 0; i < 3 && in->lanes > 1; i++) {
        const xe_operand *source = &in->src[i];
        if (source->file != XE_GRF) continue;
        const int64_t source_end =
            source->value + (xe_element(source, in->lanes - 1) + 1) * xe_size(source->type);
        const int is_dst = source->value == dst->value && xe_size(source->type) == size &&
                           xe_stride(source, in->lanes) == dst->hstride;
        if (!is_dst && source->value < end && dst->value < source_end) return 1;
    }
    return 0;
}

/* dst = src0 >> shift & mask, as one micro-op, if both are fields of lanes of one width. Kernels
 * unpack 4-bit weights with these. Returns 0 if they are not. */
int xe_emit_field_move(xe_builder *builder, unsigned shift, unsigned mask) {
    const xe_instruction *in = builder->in;
    const xe_operand *source = &in->src[0];
    const unsigned size = xe_size(in->dst.type), source_bits = 8 * xe_size(source->type);
    const unsigned width = enclosing_width(&in->dst, in->dst.hstride);
    if (source->file != XE_GRF || source->modifier || xe_is_signed(source->type) || size > 2 ||
        !in->no_mask || in->predicate || in->condition || width <= size || shift >= source_bits ||
        in->lanes * width < builder->table->vector_bytes ||
        enclosing_width(source, xe_stride(source, in->lanes)) != width)
        return 0;
    const unsigned from = (unsigned)source->value, to = (unsigned)in->dst.value;
    const unsigned first = from - from % width, dst = to - to % width, bytes = in->lanes * width;
    if (first != dst && first < dst + bytes && dst < first + bytes) return 0;
    xe_emit(builder, XE_OP_MOVE_FIELD, width, first, 8 * (to % width), 8 * (from % width) + shift);
    mask &= xe_all_lanes(xe_least(source_bits - shift, 8 * size));
    last(builder)->src[3] = (uint16_t)mask;
    last(builder)->dst = (uint16_t)dst, last(builder)->detail = (uint8_t)(8 * size);
    return 1;
}

/* A value that is narrower than dst is extended with its sign. */
void xe_emit_store(xe_builder *builder, unsigned value, unsigned width) {
    const xe_instruction *in = builder->in;
    const unsigned size = xe_size(in->dst.type), at = (unsigned)in->dst.value;
    const unsigned stride = in->lanes == 1 ? 1 : in->dst.hstride;
    const unsigned enclosing = enclosing_width(&in->dst, (int)stride);
    const int is_unmasked = in->no_mask && (!in->predicate || in->opcode == XE_SEL);
    const int overwrites = overwrites_a_source(in);
    if (overwrites && value < XE_TEMPORARIES_AT)
        value = xe_emit(builder, XE_OP_COPY, width, value, 0, 0);

    if (stride > 1 && width >= size && in->lanes * enclosing >= builder->table->vector_bytes) {
        value = resized(builder, value, width, enclosing / 2, 0);
        xe_emit(builder, XE_OP_INSERT, enclosing, value, 8 * (at % enclosing), 0);
        last(builder)->dst = (uint16_t)(at - at % enclosing),
        last(builder)->detail = (uint8_t)(8 * size);
        return;
    }
    value = resized(builder, value, width, size, 1);
    const int is_plain = is_unmasked && stride == 1 &&
                         (in->lanes == 1 || in->lanes * size >= builder->table->vector_bytes);
    if (!is_plain) {
        xe_emit(builder, XE_OP_STORE, size, value, 0, 0);
    } else {
        /* The micro-op that made the value can write it in place, unless the flags need it too. */
        const int in_place = builder->count && last(builder)->dst == value &&
                             builder->last_is_exact && (in->lanes > 1 || width == size) &&
                             !overwrites && in->opcode != XE_CMP;
        if (!in_place) xe_emit(builder, XE_OP_COPY, size, value, 0, 0);
    }
    last(builder)->dst = (uint16_t)at;
}
