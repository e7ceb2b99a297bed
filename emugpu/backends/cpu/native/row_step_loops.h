/* The step kernel of row_steps.h, over the vectors of one instruction set. */
#include "cuda_math.h"

/* A broadcast operand is one vector, with a stride of zero. */
typedef struct {
    const emu_word *words[3];
    ptrdiff_t strides[3];
} step_operands;

INLINE vec operand_vector(const step_operands *from, int which, int operands, ptrdiff_t i) {
    return which < operands ? vec_load(from->words[which] + i * from->strides[which]) : vec_of(0);
}

#define ROW_STEP_LOOP(name, operands, value)                                              \
    KERNEL void loop_##name(emu_word *out, const step_operands *given, ptrdiff_t vectors, \
                            const emu_mufu *mufu) {                                       \
        const step_operands from = *given;                                                \
        for (ptrdiff_t i = 0; i < vectors; i++) {                                         \
            __attribute__((unused)) const vec a = operand_vector(&from, 0, operands, i),  \
                                              b = operand_vector(&from, 1, operands, i),  \
                                              c = operand_vector(&from, 2, operands, i);  \
            vec_store(out + i * LANES, value);                                            \
        }                                                                                 \
    }

EMU_EACH_PLAIN_STEP(ROW_STEP_LOOP)

/* 2^x, or e^x, or e^-x, of one batch of vectors. */
INLINE void exponentials(emu_word *out, const emu_word *x, ptrdiff_t stride, int count,
                         const enum emu_row_step step, const emu_mufu *mufu) {
    mufu_power powers[MUFU_BATCH];
    if (step == EMU_ROW_mufu_ex2) {
        for (int i = 0; i < count; i++)
            powers[i] = mufu_ex2_times(vec_load(x + i * stride), vec_of(1));
    } else {
        const vec sign = vec_of(step == EMU_ROW_exp ? 1 : -1);
        vec binades[MUFU_BATCH];
        for (int i = 0; i < count; i++)
            binades[i] = exp_binade(vec_flip_sign(vec_load(x + i * stride), sign));
        for (int i = 0; i < count; i++) {
            prefetch(x + i * stride, 2 * sizeof binades); /* only the first pass reads memory */
            powers[i] = exp_as_power(vec_flip_sign(vec_load(x + i * stride), sign), binades[i]);
        }
    }
    mufu_evaluate(out, powers, count, mufu);
}

INLINE void exponential_loop(emu_word *out, const step_operands *given, ptrdiff_t vectors,
                             const enum emu_row_step step, const emu_mufu *mufu) {
    const emu_word *x = given->words[0];
    const ptrdiff_t stride = given->strides[0];
    const int divides = step == EMU_ROW_sigmoid || step == EMU_ROW_silu;
    for (ptrdiff_t first = 0; first < vectors; first += MUFU_BATCH) {
        const int count = vectors - first < MUFU_BATCH ? (int)(vectors - first) : MUFU_BATCH;
        vec powers[MUFU_BATCH];
        exponentials(divides ? (emu_word *)powers : out + first * LANES, x + first * stride, stride,
                     count, step, mufu);
        for (int i = 0; divides && i < count; i++) {
            const vec top = step == EMU_ROW_silu ? vec_load(x + (first + i) * stride) : vec_of(1);
            vec_store(out + (first + i) * LANES, top / (1.0f + powers[i]));
        }
    }
}

#define EXPONENTIAL_STEP_LOOP(name, operands, value)                                      \
    KERNEL void loop_##name(emu_word *out, const step_operands *given, ptrdiff_t vectors, \
                            const emu_mufu *mufu) {                                       \
        exponential_loop(out, given, vectors, EMU_ROW_##name, mufu);                      \
    }

EMU_EACH_EXPONENTIAL_STEP(EXPONENTIAL_STEP_LOOP)

#define ROW_STEP_ENTRY(name, operands, value) loop_##name,
static void (*const step_loops[])(emu_word *, const step_operands *, ptrdiff_t,
                                  const emu_mufu *) = {EMU_EACH_ROW_STEP(ROW_STEP_ENTRY)};

KERNEL void run_step(int step, emu_word *out, const emu_word *a, const emu_word *b,
                     const emu_word *c, int broadcast, ptrdiff_t count, const emu_mufu *mufu) {
    if (count <= 0) return;
    const int operands = emu_row_step_operands[step];
    if (operands > 3) __builtin_unreachable();
    const ptrdiff_t whole = count / LANES * LANES, rest = count - whole;
    step_operands from = {{a, b, c}, {LANES, LANES, LANES}};
    emu_word padded[3][LANES], last[LANES];
    for (int which = 0; which < operands; which++)
        if (broadcast >> which & 1) {
            vec_store(padded[which], vec_of(*from.words[which]));
            from.words[which] = padded[which], from.strides[which] = 0;
        }
    step_loops[step](out, &from, whole / LANES, mufu);
    if (!rest) return;
    for (int which = 0; which < operands; which++)
        if (from.strides[which]) {
            for (int l = 0; l < LANES; l++)
                padded[which][l] = from.words[which][whole + (l < rest ? l : 0)];
            from.words[which] = padded[which];
        }
    step_loops[step](last, &from, 1, mufu);
    UNROLL for (int l = 0; l < LANES - 1; l++)
        if (l < rest) out[whole + l] = last[l];
}
