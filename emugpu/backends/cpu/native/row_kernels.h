/* The row engine's own kernels: reductions, loads and stores. Its steps are in row_steps.h. */
#ifndef EMU_ROW_KERNELS_H
#define EMU_ROW_KERNELS_H

#include "kernels.h"

/* In the order of ReductionKind, in plans/row_plan.py. */
enum emu_reduction {
    EMU_SUM, EMU_SUM_ABS, EMU_SUM_SQUARES, EMU_MAX, EMU_WELFORD, EMU_WELFORD_RECIPROCAL
};

/* Consecutive partial results. Each is one word, or in Welford's forms three that lie `plane` words
 * apart: the mean, the sum of squared deviations, and the count. */
typedef struct {
    emu_word *words;
    ptrdiff_t plane;
    int kind;
} emu_partials;

static inline int emu_planes(int kind) { return kind >= EMU_WELFORD ? 3 : 1; }

/* The words fma((x - shift) * scale, weight, bias), or the same with a division by `scale`. The
 * weight and the bias advance by their step, which is 1 or 0. */
typedef struct {
    const emu_word *x, *weight, *bias;
    ptrdiff_t count, weight_step, bias_step;
    float shift, scale;
    int divides;
} emu_scaled;

typedef struct {
    /* In each round r, partial result p < width takes x[r * pitch + p * run + i], for i < run.
     * With EMU_WELFORD_RECIPROCAL, they must all have taken equally many elements before. */
    void (*deal)(const emu_partials *to, const emu_word *x, ptrdiff_t width, ptrdiff_t run,
                 ptrdiff_t rounds, ptrdiff_t pitch);
    /* Join an array [groups][count][stride] along its middle axis, from left to right, in place. */
    void (*join)(const emu_partials *partials, ptrdiff_t groups, ptrdiff_t count, ptrdiff_t stride);
    /* Widen f16 or bf16, whose lines are contiguous and have at least 16 elements. */
    void (*load_halves)(const emu_view *from, const emu_block *to);
    /* Round words to f32, f16 or bf16. Every NaN gets the GPU's bits: all but the sign. */
    void (*store)(const emu_block *from, const emu_view *to);
    /* The same for one line of scaled words, to contiguous elements. */
    void (*store_scaled)(const emu_scaled *from, char *to, int type);
} emu_row_kernels;

/* The kernels for the instruction set that `emu_kernels` calls `isa`. */
const emu_row_kernels *emu_row_kernels_for(const char *isa);

#endif
