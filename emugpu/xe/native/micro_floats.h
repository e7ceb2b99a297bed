/* Micro-ops on floats. They all compute in f32. a, b and c are vectors of f32 sources. */
#include "vector_floats.h"

INLINE vec function_of(const xe_instruction *in, vec x) {
    for (int lane = 0; lane < LANES && lane < in->lanes; lane++)
        x[lane] = (float)xe_float_result(in, (double[3]){x[lane]}, 0, XE_F);
    return x;
}

#define WORDS(offset) ((emu_word *)(thread->registers + (offset)))
#define a vec_load(WORDS(own.src[0] + at))
#define b vec_load(WORDS(own.src[1] + at))
#define c vec_load(WORDS(own.src[2] + at))
#define WIDENED(number, type) vec_widen((const char *)WORDS(own.src[number] + at / 2), type, 0)
#define HALF(number) WIDENED(number, EMU_f16)
#define EXTREME_HALF(is_least) \
    (extreme(is_least, HALF(0), HALF(1), WIDENED(0, EMU_bf16), WIDENED(1, EMU_bf16)) >> 16)

#define AS_F32(result) vec_store(WORDS(own.dst + at), (vec)(result))
#define AS_F16(result) store_f16(thread->registers + own.dst + at / 2, quiet(result))
#define AS_HALVES(bits) AT(Halves, own.dst + at / 2) = __builtin_convertvector(bits, Halves)
#define AS_BF16(result) AS_HALVES(bf16_bits(quiet(result)))
typedef LANES_OF(uint16_t, VECTOR_BYTES / 2) Halves;

#define EACH_FLOAT(X)                                                                         \
    X(FADD, 32, AS_F32(quiet(a + b)))                                                         \
    X(FMUL, 32, AS_F32(quiet(a * b)))                                                         \
    X(FMAD, 32, AS_F32(quiet(madd_f32(b, c, a))))                                             \
    X(FADD, 16, AS_F16(HALF(0) + HALF(1)))                                                    \
    X(FMUL, 16, AS_F16(HALF(0) * HALF(1)))                                                    \
    X(FMAD, 16, AS_F16(fma_f16(HALF(1), HALF(2), HALF(0))))                                   \
    X(FSATURATE, 32, AS_F32(blend_floats(a > 1, vec_broadcast(1), (vec)((ivec)a & (a > 0))))) \
    X(FINV, 32, AS_F32(quiet(1 / a)))                                                         \
    X(FUNCTION, 32, AS_F32(quiet(function_of(&thread->kernel->code[own.pc], a))))             \
    X(FMIN, 32, AS_F32(extreme(1, a, b, a, b)))                                               \
    X(FMAX, 32, AS_F32(extreme(0, a, b, a, b)))                                               \
    X(FMIN, 16, AS_HALVES(EXTREME_HALF(1)))                                                   \
    X(FMAX, 16, AS_HALVES(EXTREME_HALF(0)))                                                   \
    X(FEQ, 32, AS_F32(a == b))                                                                \
    X(FNE, 32, AS_F32(a != b))                                                                \
    X(FLT, 32, AS_F32(a < b))                                                                 \
    X(FLE, 32, AS_F32(a <= b))                                                                \
    X(FROM_F16, 32, AS_F32(quiet(HALF(0))))                                                   \
    X(FROM_BF16, 32, AS_F32(quiet(WIDENED(0, EMU_bf16))))                                     \
    X(FROM_S32, 32, AS_F32(vec_from_integers((ivec)a)))                                       \
    X(FROM_U32, 32, AS_F32(__builtin_convertvector((uvec)a, vec)))                            \
    X(TO_F16, 16, AS_F16(a))                                                                  \
    X(TO_BF16, 16, AS_BF16(a))

#define FLOAT_FORM(kind, bits, statement)                                            \
    STEP(kind##_##bits) {                                                            \
        const xe_micro_op own = *op;                                                 \
        for (size_t at = 0; at < 4u * own.lanes; at += VECTOR_BYTES) statement;      \
        return op + 1;                                                               \
    }
EACH_FLOAT(FLOAT_FORM)

/* a + b * c for a scalar c. An f32 GEMM is long runs of these, so a run is one call. It keeps the
 * latest sums in the CPU's registers too, since an addend would otherwise wait for its store. */
INLINE const xe_micro_op *fmad_scalars(const xe_micro_op *op, xe_thread *thread, const int lanes) {
    const xe_micro_op first = *op;
    vec sums[XE_HELD_SUMS / LANES] = {0};
    const int slots = lanes < 16 ? 1 : XE_HELD_SUMS / lanes;
    for (int is_filled = 0;; is_filled = 1)
        UNROLL for (int slot = 0; slot < slots; slot++) {
            const xe_micro_op own = *op++;
            const vec factor = vec_broadcast(*WORDS(own.src[2]));
            vec *sum = sums + slot * lanes / LANES;
            if (!(is_filled & own.detail))
                UNROLL for (int at = 0; at < 4 * lanes; at += VECTOR_BYTES)
                    sum[at / VECTOR_BYTES] = a;
            UNROLL for (int at = 0; at < 4 * lanes; at += VECTOR_BYTES, sum++)
                AS_F32(quiet(*sum = madd_f32(b, factor, *sum)));
            if (op->run != first.run || op->lanes != first.lanes) return op;
        }
}

STEP(FMAD_SCALAR_32) {
    if (op->lanes == 32) return fmad_scalars(op, thread, 32);
    return op->lanes == 16 ? fmad_scalars(op, thread, 16) : fmad_scalars(op, thread, 8);
}
#undef a
#undef b
#undef c

#define FLOAT_ENTRY(kind, bits, statement) ENTRY(kind, bits)
#define FLOAT_ENTRIES EACH_FLOAT(FLOAT_ENTRY) ENTRY(FMAD_SCALAR, 32)
