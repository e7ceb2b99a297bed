/* The steps of row plans: `out[i] = step(a[i], b[i], c[i])` over contiguous f32 words. */
#ifndef EMU_ROW_STEPS_H
#define EMU_ROW_STEPS_H

#include <stddef.h>
#include <stdint.h>

#include "kernels.h"

/* The tables of a GPU's special-function unit. A row is c0, c1, c2 and one word of padding. */
typedef int32_t emu_mufu_table[128][4];
typedef struct {
    emu_mufu_table ex2, rcp, rsqrt, sqrt, lg2, sin, tanh;
} emu_mufu;

/* Each step's name, count of operands, and value on vectors a, b and c. */
#define EMU_EACH_PLAIN_STEP(STEP)                        \
    STEP(copy, 1, a)                                     \
    STEP(neg, 1, -a)                                     \
    STEP(abs, 1, vec_abs(a))                             \
    STEP(add, 2, a + b)                                  \
    STEP(sub, 2, a - b)                                  \
    STEP(mul, 2, a * b)                                  \
    STEP(div, 2, a / b)                                  \
    STEP(fma, 3, vec_fma(a, b, c))                       \
    STEP(sqrt, 1, vec_sqrt(a))                           \
    STEP(reciprocal, 1, 1.0f / a)                        \
    STEP(max, 2, cuda_fmax(a, b))                        \
    STEP(min, 2, cuda_fmin(a, b))                        \
    STEP(maximum, 2, cuda_maximum(a, b))                 \
    STEP(minimum, 2, cuda_minimum(a, b))                 \
    STEP(less, 2, vec_keep(a < b, vec_of(1)))            \
    STEP(equal, 2, vec_keep(a == b, vec_of(1)))          \
    STEP(where, 3, vec_select(a != 0.0f, b, c))          \
    STEP(round_f16, 1, vec_round_f16(a))                 \
    STEP(round_bf16, 1, vec_nearest_bf16(a))             \
    STEP(mufu_rcp, 1, mufu_rcp(a, mufu))                 \
    STEP(mufu_rsqrt, 1, mufu_rsqrt(a, mufu))             \
    STEP(mufu_sqrt, 1, mufu_sqrt(a, mufu))               \
    STEP(mufu_lg2, 1, mufu_lg2(a, mufu))                 \
    STEP(mufu_sin, 1, mufu_sine(a, 0, mufu))             \
    STEP(mufu_cos, 1, mufu_sine(a, 1, mufu))             \
    STEP(mufu_tanh, 1, mufu_tanh(a, mufu))               \
    STEP(exp2, 1, cuda_exp2(a, mufu))                    \
    STEP(expm1, 1, cuda_expm1(a))                        \
    STEP(log, 1, cuda_log(a))                            \
    STEP(log2, 1, cuda_log2(a))                          \
    STEP(log1p, 1, cuda_log1p(a))                        \
    STEP(rsqrt, 1, cuda_rsqrt(a, mufu))                  \
    STEP(tanh, 1, cuda_tanh(a, mufu))                    \
    STEP(erf, 1, cuda_erf(a, mufu))                      \
    STEP(sin, 1, cuda_sine(a, 0))                        \
    STEP(cos, 1, cuda_sine(a, 1))                        \
    STEP(pow, 2, cuda_pow(a, b, mufu))

/* These have loops of their own, for speed. */
#define EMU_EACH_EXPONENTIAL_STEP(STEP) \
    STEP(mufu_ex2, 1, ) STEP(exp, 1, ) STEP(sigmoid, 1, ) STEP(silu, 1, )

#define EMU_EACH_ROW_STEP(STEP) EMU_EACH_PLAIN_STEP(STEP) EMU_EACH_EXPONENTIAL_STEP(STEP)

#define EMU_ROW_STEP_NUMBER(name, operands, value) EMU_ROW_##name,
enum emu_row_step { EMU_EACH_ROW_STEP(EMU_ROW_STEP_NUMBER) EMU_ROW_STEP_COUNT };

enum { EMU_BROADCAST_A = 1, EMU_BROADCAST_B = 2, EMU_BROADCAST_C = 4 };

/* Run one step on `count` words, and touch no others. An operand whose bit is set in `broadcast` is
 * one word. Operands that the step does not take may be NULL, and `out` may be an operand. The
 * caller has set the floating-point mode. */
typedef void (*emu_step_kernel)(int step, emu_word *out, const emu_word *a, const emu_word *b,
                                const emu_word *c, int broadcast, ptrdiff_t count,
                                const emu_mufu *mufu);

/* The kernel for the instruction set that `emu_kernels` calls `isa`. */
emu_step_kernel emu_step_kernel_for(const char *isa);

extern const char *const emu_row_step_names[EMU_ROW_STEP_COUNT];
extern const int emu_row_step_operands[EMU_ROW_STEP_COUNT];

#endif
