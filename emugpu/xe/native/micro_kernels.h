/* The code of the micro-ops. Each isa_*.c compiles it with its own vectors, and defines TABLE.
 *
 * A micro-op's sources are its destination, or do not overlap it. */

#define VECTOR_BYTES (4 * LANES)
#define STEP(name) TARGET static const xe_micro_op *name(const xe_micro_op *op, xe_thread *thread)

/* `bytes` bytes of lanes of one type, at any alignment. */
#define LANES_OF(type, bytes) __attribute__((vector_size(bytes), aligned(1))) type
#define AT(type, offset) (*(type *)(thread->registers + (offset)))
#define EACH_VECTOR(at, width) \
    for (size_t at = 0, end = op->lanes * (size_t)(width); at < end; at += VECTOR_BYTES)

/* Integers. `result` sees a, b and c as vectors of type U, which is unsigned; S is signed. */
#define INTEGER_FORM(name, bits, bytes, result)                                       \
    STEP(name) {                                                                      \
        typedef LANES_OF(uint##bits##_t, bytes) U;                                    \
        typedef LANES_OF(int##bits##_t, bytes) S __attribute__((unused));             \
        const xe_micro_op own = *op;                                                  \
        size_t at = 0;                                                                \
        do AT(U, own.dst + at) = (U)(result);                                         \
        while (bytes > 8 && (at += bytes) < own.lanes * (size_t)(bits / 8));          \
        return op + 1;                                                                \
    }
#define a AT(U, own.src[0] + at)
#define b AT(U, own.src[1] + at)
#define c AT(U, own.src[2] + at)
#define BLEND(mask, yes, no) (((yes) & (mask)) | ((no) & ~(mask)))
#define ROW(n) ((U){0} - (__typeof__(a[0]))(own.detail >> (n) & 1))
#define TWO_ROWS(n) BLEND(a, ROW(n + 1), ROW(n))

#define EACH_INTEGER_OP(X, bits)                                                                   \
    X(COPY, bits, a)                                                                               \
    X(CONSTANT, bits, (U){0} + (uint##bits##_t)own.constant)                                       \
    X(BROADCAST, bits, (U){0} + (uint##bits##_t)xe_bytes_at(thread->registers + own.src[0], bits / 8)) \
    X(EXTRACT, bits, a << own.src[1] >> own.src[2])                                                \
    X(SIGNED_EXTRACT, bits, (S)(a << own.src[1]) >> own.src[2])                                    \
    X(ADD, bits, a + b) X(ADD3, bits, a + b + c) X(MUL, bits, a * b) X(MAD, bits, a + b * c)       \
    X(NEGATE, bits, -a) X(NOT, bits, ~a) X(AND, bits, a & b) X(OR, bits, a | b) X(XOR, bits, a ^ b) \
    X(BFN, bits, BLEND(c, BLEND(b, TWO_ROWS(6), TWO_ROWS(4)), BLEND(b, TWO_ROWS(2), TWO_ROWS(0)))) \
    X(MIN, bits, BLEND((U)((S)a < (S)b), a, b)) X(MAX, bits, BLEND((U)((S)a < (S)b), b, a))        \
    X(EQ, bits, a == b) X(NE, bits, a != b) X(LT, bits, (S)a < (S)b) X(LE, bits, (S)a <= (S)b)
#define EACH_SHIFT(X, bits)                                           \
    X(SHL, bits, a << (b & (bits - 1))) X(SHR, bits, a >> (b & (bits - 1))) \
    X(ASR, bits, (S)a >> (S)(b & (bits - 1)))
#define EACH_INTEGER(X)                                                                     \
    X(COPY, 8, a) EACH_INTEGER_OP(X, 16) EACH_INTEGER_OP(X, 32) EACH_INTEGER_OP(X, 64) \
    EACH_SHIFT(X, 32) EACH_SHIFT(X, 64)

#define BOTH_FORMS(kind, bits, result)                         \
    INTEGER_FORM(kind##_##bits, bits, VECTOR_BYTES, result) \
    INTEGER_FORM(kind##_##bits##_one, bits, bits / 8, result)
EACH_INTEGER(BOTH_FORMS)
#undef a
#undef b
#undef c

/* Changes of width. A step fills one vector of the wider type. */
#define RESIZE(name, from, to, wide_bits, result)                                                       \
    STEP(name) {                                                                                \
        enum { COUNT = 8 * VECTOR_BYTES / wide_bits };                                          \
        typedef LANES_OF(from, COUNT * sizeof(from)) From;                                      \
        typedef LANES_OF(to, COUNT * sizeof(to)) To;                                            \
        const xe_micro_op own = *op;                                                            \
        for (size_t lane = 0; lane < own.lanes; lane += COUNT) {                                \
            const To x = __builtin_convertvector(AT(From, own.src[0] + lane * sizeof(from)), To); \
            To *dst = &AT(To, own.dst + lane * sizeof(to));                                     \
            *dst = result;                                                                      \
        }                                                                                       \
        return op + 1;                                                                          \
    }
#define RESIZES(narrow, wide)                                      \
    RESIZE(WIDEN_##wide, uint##narrow##_t, uint##wide##_t, wide, x)   \
    RESIZE(SIGNED_WIDEN_##wide, int##narrow##_t, int##wide##_t, wide, x) \
    RESIZE(INSERT_##wide, uint##narrow##_t, uint##wide##_t, wide, BLEND(((To){0} + (uint##wide##_t)((1ull << own.detail) - 1)) << own.src[1], x << own.src[1], *dst)) \
    RESIZE(NARROW_##narrow, uint##wide##_t, uint##narrow##_t, wide, x)
RESIZES(8, 16) RESIZES(16, 32) RESIZES(32, 64)

/* The micro-ops that go lane by lane, or that need their instruction. */
#define INSTRUCTION (&thread->kernel->code[op->pc])
#define ELEMENT(bits, offset, index) xe_bytes_at(thread->registers + (offset) + (index) * (bits / 8), bits / 8)
#define SET_ELEMENT(bits, offset, index, value) \
    xe_put_bytes(thread->registers + (offset) + (index) * (bits / 8), value, bits / 8)
#define BY_LANE(bits)                                                                             \
    STEP(SCALAR_##bits) {                                                                         \
        SET_ELEMENT(64, op->dst, 0, ELEMENT(bits, op->src[0], 0));                                \
        return op + 1;                                                                            \
    }                                                                                             \
    STEP(SIGNED_SCALAR_##bits) {                                                                  \
        SET_ELEMENT(64, op->dst, 0, (int##bits##_t)ELEMENT(bits, op->src[0], 0));                 \
        return op + 1;                                                                            \
    }                                                                                             \
    STEP(GATHER_##bits) {                                                                         \
        const xe_micro_op own = *op;                                                              \
        const xe_operand source = INSTRUCTION->src[own.detail];                                   \
        for (uint32_t lane = 0; lane < own.lanes; lane++)                                         \
            SET_ELEMENT(bits, own.dst, lane, ELEMENT(bits, source.value, xe_element(&source, lane))); \
        return op + 1;                                                                            \
    }                                                                                             \
    STEP(STORE_##bits) {                                                                          \
        typedef LANES_OF(uint8_t, VECTOR_BYTES) Bytes;                                            \
        const xe_micro_op own = *op;                                                              \
        const size_t stride = INSTRUCTION->dst.hstride, bytes = own.lanes * (size_t)(bits / 8);   \
        const uint32_t enabled = xe_enabled_lanes(thread, INSTRUCTION);                           \
        if (enabled == xe_all_lanes(own.lanes) && stride == 1 && bytes >= VECTOR_BYTES)           \
            for (size_t at = 0; at < bytes; at += VECTOR_BYTES) {                                 \
                AT(Bytes, own.dst + at) = AT(Bytes, own.src[0] + at);                             \
                __asm__ volatile(""); /* or this loop becomes a call of memmove */                \
            }                                                                                     \
        else XE_EACH_LANE(lane, enabled)                                                          \
            SET_ELEMENT(bits, own.dst, lane * stride, ELEMENT(bits, own.src[0], lane));           \
        return op + 1;                                                                            \
    }                                                                                             \
    STEP(SELECT_##bits) {                                                                         \
        const xe_micro_op own = *op;                                                              \
        const uint32_t firsts = xe_predicate(thread, INSTRUCTION);                                \
        for (uint32_t lane = 0; lane < own.lanes; lane++)                                         \
            SET_ELEMENT(bits, own.dst, lane,                                                      \
                        ELEMENT(bits, firsts >> lane & 1 ? own.src[0] : own.src[1], lane));       \
        return op + 1;                                                                            \
    }                                                                                             \
    STEP(SET_FLAGS_##bits) {                                                                      \
        uint32_t flags = 0;                                                                       \
        for (uint32_t lane = 0; lane < op->lanes; lane++)                                         \
            flags |= (uint32_t)(ELEMENT(bits, op->src[0], lane) & 1) << lane;                     \
        xe_write_flags(thread, INSTRUCTION, flags, xe_enabled_lanes(thread, INSTRUCTION));        \
        return op + 1;                                                                            \
    }
BY_LANE(8) BY_LANE(16) BY_LANE(32) BY_LANE(64)

/* Floats. */
#include "vector_floats.h"

#define WORDS(offset) ((emu_word *)(thread->registers + (offset)))
#define FLOAT_FORM(kind, result)                                         \
    STEP(kind##_32) {                                                    \
        const xe_micro_op own = *op;                                     \
        EACH_VECTOR(at, 4) vec_store(WORDS(own.dst + at), (vec)(result)); \
        return op + 1;                                                   \
    }
#define a vec_load(WORDS(own.src[0] + at))
#define b vec_load(WORDS(own.src[1] + at))
#define c vec_load(WORDS(own.src[2] + at))
#define HALVES(number, type) vec_widen((const char *)thread->registers + own.src[number] + at / 2, type, 0)
#define EACH_FLOAT(X)                                                                          \
    X(FADD, quiet(a + b)) X(FMUL, quiet(a * b)) X(FMAD, quiet(madd_f32(b, c, a)))              \
    X(FSATURATE, blend_floats(a > 1, vec_broadcast(1), (vec)((ivec)a & (a > 0))))              \
    X(FMIN, extreme(a < b, (vec)((uvec)a | (uvec)b), a, b))                                    \
    X(FMAX, extreme(a > b, (vec)((uvec)a & (uvec)b), a, b))                                    \
    X(FEQ, a == b) X(FNE, a != b) X(FLT, a < b) X(FLE, a <= b)                                 \
    X(FROM_F16, quiet(HALVES(0, EMU_f16))) X(FROM_BF16, quiet(HALVES(0, EMU_bf16)))                  \
    X(FROM_S32, vec_from_integers((ivec)a)) X(FROM_U32, __builtin_convertvector((uvec)a, vec))
EACH_FLOAT(FLOAT_FORM)

#define HALF_FORM(kind, result)                                                              \
    STEP(kind##_16) {                                                                        \
        const xe_micro_op own = *op;                                                         \
        EACH_VECTOR(at, 4) store_f16(thread->registers + own.dst + at / 2, quiet(result));   \
        return op + 1;                                                                       \
    }
#define HALF(number) HALVES(number, EMU_f16)
#define EACH_HALF(X)                                                            \
    X(TO_F16, a) X(FADD, HALF(0) + HALF(1)) X(FMUL, HALF(0) * HALF(1))          \
    X(FMAD, fma_f16(HALF(1), HALF(2), HALF(0)))
EACH_HALF(HALF_FORM)

STEP(TO_BF16_16) {
    typedef LANES_OF(uint16_t, VECTOR_BYTES / 2) Halves;
    const xe_micro_op own = *op;
    EACH_VECTOR(at, 4) AT(Halves, own.dst + at / 2) = __builtin_convertvector(bf16_bits(quiet(a)), Halves);
    return op + 1;
}

/* a + b * c for a scalar c. An f32 GEMM is long runs of these, so a run is one call. */
INLINE void fmad_scalar(xe_micro_op own, xe_thread *thread, size_t lanes) {
    const vec factor = vec_broadcast(*WORDS(own.src[2]));
    UNROLL for (size_t at = 0; at < 4 * lanes; at += VECTOR_BYTES)
        vec_store(WORDS(own.dst + at), quiet(madd_f32(b, factor, a)));
}

STEP(FMAD_SCALAR_32) {
    do {
        if (op->lanes == 16) fmad_scalar(*op, thread, 16);
        else if (op->lanes == 32) fmad_scalar(*op, thread, 32);
        else fmad_scalar(*op, thread, 8);
    } while ((++op)->run == FMAD_SCALAR_32);
    return op;
}
#undef a
#undef b
#undef c

#define WIDTH(bits) (bits == 8 ? 0 : bits == 16 ? 1 : bits == 32 ? 2 : 3)
#define ENTRY(kind, bits) [XE_OP_##kind][WIDTH(bits)] = {kind##_##bits},
#define EXACT_ENTRY(kind, bits) [XE_OP_##kind][WIDTH(bits)] = {kind##_##bits, kind##_##bits},
#define INTEGER_ENTRY(kind, bits, result) [XE_OP_##kind][WIDTH(bits)] = {kind##_##bits, kind##_##bits##_one},
#define FLOAT_ENTRY(kind, result) ENTRY(kind, 32)
#define HALF_ENTRY(kind, result) ENTRY(kind, 16)
#define RESIZE_ENTRIES(narrow, wide) ENTRY(WIDEN, wide) ENTRY(SIGNED_WIDEN, wide) ENTRY(INSERT, wide) ENTRY(NARROW, narrow)
#define BY_LANE_ENTRIES(bits)                                                           \
    ENTRY(SCALAR, bits) ENTRY(SIGNED_SCALAR, bits) ENTRY(GATHER, bits) ENTRY(STORE, bits) \
    EXACT_ENTRY(SELECT, bits) ENTRY(SET_FLAGS, bits)

const xe_micro_table TABLE = {
    VECTOR_BYTES,
    {EACH_INTEGER(INTEGER_ENTRY) EACH_FLOAT(FLOAT_ENTRY)
     RESIZE_ENTRIES(8, 16) RESIZE_ENTRIES(16, 32) RESIZE_ENTRIES(32, 64)
     BY_LANE_ENTRIES(8) BY_LANE_ENTRIES(16) BY_LANE_ENTRIES(32) BY_LANE_ENTRIES(64)
     EACH_HALF(HALF_ENTRY) ENTRY(TO_BF16, 16) ENTRY(FMAD_SCALAR, 32)},
};
