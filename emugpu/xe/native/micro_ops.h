/* Micro-ops: the fast form of the common instructions.
 *
 * lowering.c turns an instruction into a few steps on contiguous lanes of one width, which lie in
 * the thread's registers or in its temporaries. They assume that cr0 rounds to nearest and keeps
 * subnormals. Any other instruction becomes one micro-op that calls its meaning.
 */
#ifndef XE_MICRO_OPS_H
#define XE_MICRO_OPS_H

#include "operands.h"

/* Returns the next micro-op, or NULL if the thread has stopped. */
typedef const xe_micro_op *(*xe_step)(const xe_micro_op *op, xe_thread *thread);

struct xe_micro_op {
    xe_step run;
    uint16_t dst; /* an offset in the registers, as each `src` is */
    uint8_t lanes;
    uint8_t detail; /* by the kind; a DPAS's rows */
    uint32_t pc;    /* of its instruction */
    union {
        uint16_t src[4];
        uint64_t constant;
    };
};

/* A kind's width is that of its result, except where it says otherwise. */
enum xe_micro_kind {
    /* These read, or write, the region of their instruction's src[detail], or dst. */
    XE_OP_GATHER, XE_OP_STORE,
    XE_OP_UNPACK, /* its instruction's src0, which is a packed immediate of integers */
    XE_OP_CONSTANT, XE_OP_BROADCAST, XE_OP_COPY,
    XE_OP_SCALAR, XE_OP_SIGNED_SCALAR, /* one element of this width, extended to 64 bits */
    XE_OP_WIDEN, XE_OP_SIGNED_WIDEN, XE_OP_NARROW, /* to twice, or half, the source's width */
    XE_OP_EXTRACT, XE_OP_SIGNED_EXTRACT,           /* a << src[1] >> src[2] */
    XE_OP_INSERT, /* `detail` bits of the half-width a go to dst's enabled lanes, at bit src[1] */
    XE_OP_MOVE_FIELD, /* the same for all lanes, from a >> src[2] masked to `src[3]` */
    XE_OP_SELECT, XE_OP_SET_FLAGS,
    XE_OP_ADD, XE_OP_ADD3, XE_OP_MUL, XE_OP_MAD, XE_OP_NEGATE, XE_OP_ACCUMULATE,
    XE_OP_NOT, XE_OP_AND, XE_OP_OR, XE_OP_XOR, XE_OP_BFN, XE_OP_SHL, XE_OP_SHR, XE_OP_ASR,
    XE_OP_MIN, XE_OP_MAX, XE_OP_EQ, XE_OP_NE, XE_OP_LT, XE_OP_LE, /* signed */
    XE_OP_FADD, XE_OP_FMUL, XE_OP_FMAD, XE_OP_FMAD_SCALAR, XE_OP_FSATURATE, XE_OP_FINV,
    XE_OP_FUNCTION, /* of its instruction, which has one source */
    XE_OP_FMIN, XE_OP_FMAX, XE_OP_FEQ, XE_OP_FNE, XE_OP_FLT, XE_OP_FLE,
    XE_OP_FROM_F16, XE_OP_FROM_BF16, XE_OP_FROM_S32, XE_OP_FROM_U32, XE_OP_TO_F16, XE_OP_TO_BF16,
    XE_MICRO_KINDS
};

/* `vector` works on whole vectors, and so writes up to `vector_bytes` past the last lane. `one`,
 * which may be NULL, works on a single lane. */
typedef struct { xe_step vector, one; } xe_forms;

typedef struct {
    unsigned vector_bytes;
    xe_forms forms[XE_MICRO_KINDS][4]; /* by log2 of the width in bytes */
} xe_micro_table;

/* A run of XE_OP_FMAD_SCALAR of 16 or 32 lanes holds this many of its latest results. `detail` is 1
 * if the oldest of them are a micro-op's addends. */
enum { XE_HELD_SUMS = 128 };

/* A DPAS micro-op has src0, src1 and src2, and these flags in src[3]. Its low bits are an
 * xe_dpas_format, or XE_DPAS_BYTES. Consecutive ones run in one call. */
enum {
    XE_DPAS_BYTES = XE_DPAS_FORMATS,
    XE_DPAS_FORMAT_MASK = 3,
    XE_DPAS_SIGNED_SRC1 = 4,
    XE_DPAS_SIGNED_SRC2 = 8,
    XE_DPAS_FROM_ZERO = 16,
    XE_DPAS_SAME_SRC1 = 32, /* as the micro-op before it, which did not overwrite it */
};

struct xe_isa {
    const char *name;
    int (*usable)(void);
    const xe_micro_table *table;
    xe_step dpas; /* NULL if this instruction set has no matrix-unit kernels */
    const xe_micro_table *wide_table; /* or NULL; for the micro-ops that fill its longer vectors */
};

extern const xe_micro_table xe_avx2_table;
extern const xe_isa xe_avx512, xe_avx2, xe_neon, xe_portable;

/* dpas.c. Returns 0 if the instruction set's kernel cannot run this instruction. */
int xe_dpas_micro_op(const xe_kernel *kernel, const xe_instruction *instruction, xe_micro_op *op);

/* Collects one instruction's micro-ops. */
enum { XE_MAX_MICRO_OPS = XE_TEMPORARIES };
typedef struct {
    const xe_micro_table *table, *wide_table;
    const xe_instruction *in;
    uint32_t pc, count;
    xe_micro_op ops[XE_MAX_MICRO_OPS];
    int last_is_exact; /* whether the last one writes its lanes and no more */
} xe_builder;

/* `width` is in bytes. These return the offset of the result. */
unsigned xe_emit(xe_builder *builder, enum xe_micro_kind kind, unsigned width, unsigned a,
                 unsigned b, unsigned c);
unsigned xe_emit_constant(xe_builder *builder, uint64_t bits, unsigned width);
unsigned xe_emit_load(xe_builder *builder, int source, unsigned width, int is_signed);
void xe_emit_store(xe_builder *builder, unsigned value, unsigned width);
int xe_emit_field_move(xe_builder *builder, unsigned shift, unsigned mask);
int xe_stride(const xe_operand *source, unsigned lanes);

static inline int xe_sources_of(const xe_instruction *in) { return xe_signature_of(in).sources; }
static inline int xe_is_minimum(const xe_instruction *in) {
    return in->condition == XE_LT || in->condition == XE_LE;
}
static inline int xe_is_maximum(const xe_instruction *in) {
    return in->condition == XE_GT || in->condition == XE_GE;
}
unsigned xe_emit_condition(xe_builder *builder, enum xe_micro_kind equal, unsigned width,
                           unsigned a, unsigned b);

/* These return 0 if the instruction has no fast form. */
int xe_lower_arithmetic(xe_builder *builder);
int xe_lower_float(xe_builder *builder);
int xe_lower_integer_to_float(xe_builder *builder);
int xe_lower_compare(xe_builder *builder, enum xe_micro_kind equal, unsigned width, unsigned a,
                     unsigned b);

#endif
