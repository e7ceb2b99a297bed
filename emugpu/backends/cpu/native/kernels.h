/* The loops that depend on the instruction set, as one table for each set.
 *
 * All of them work on 4-byte words, declared as float: an f32 value, an f16 value widened to
 * f32, an s32, or two s16. No pointer need be aligned.
 */
#ifndef EMU_KERNELS_H
#define EMU_KERNELS_H

#include <stddef.h>
#include <stdint.h>

typedef float emu_word __attribute__((aligned(1), may_alias));

enum emu_type { EMU_F32, EMU_F16, EMU_BF16, EMU_S32, EMU_S8, EMU_U8 };
enum emu_chain { EMU_CHAIN_F32, EMU_CHAIN_F16, EMU_CHAIN_S32, EMU_CHAIN_S16_PAIRS, EMU_CHAINS };
enum { EMU_STRIP_ROWS = 6 };

static inline ptrdiff_t emu_itemsize(int type) {
    return type == EMU_F32 || type == EMU_S32 ? 4 : type == EMU_S8 || type == EMU_U8 ? 1 : 2;
}

/* A matrix in the user's memory. Strides count bytes. */
typedef struct {
    char *data;
    ptrdiff_t row, col;
    int type, byteswapped;
} emu_view;

/* A row-major matrix of words. */
typedef struct {
    emu_word *data;
    ptrdiff_t pitch, rows, cols;
} emu_block;

/* The micro-kernels' one contract: continue a strip of accumulators over k.
 *
 *     out[r][l] = in[r][l], or +0 if `in` is NULL
 *     for h in 0 .. depth-1, in order:  out[r][l] += a[r][h] * b[h][l]
 *
 * There are at most EMU_STRIP_ROWS rows, and `lanes` is a whole number of vectors. b comes in
 * panels of `tile_lanes` lanes, `b_panel` words apart. `b_ahead` is where, in bytes from the
 * word of b now being read, a word that will be needed soon lies.
 */
typedef struct {
    const emu_word *a, *b, *in;
    emu_word *out;
    ptrdiff_t a_pitch, b_pitch, b_panel, b_ahead, in_pitch, out_pitch;
    ptrdiff_t rows, lanes, depth;
} emu_strip;

typedef void (*emu_multiply)(const emu_strip *strip);

typedef struct {
    const char *name;
    int (*usable)(void);
    ptrdiff_t vector_lanes, tile_lanes;
    emu_multiply multiply[EMU_CHAINS];
    /* The f32 chain where b[h][l] lies at b[l * b_pitch + h], transposed in registers. It reads
     * whole vectors along k, so the terms before a short strip must make it up to one. */
    emu_multiply multiply_transposed;
    /* Widen to f32, or to s32 if `as_integers`. */
    void (*load)(const emu_view *from, const emu_block *to, int as_integers);
    /* Round or saturate to the view's type, unless `as_bits`. The block is used up. */
    void (*store)(const emu_block *from, const emu_view *to, int as_bits);
    /* x = step(x, y, alpha, beta) for one of the steps in EMU_EACH_STEP, by number. */
    void (*apply)(int step, const emu_block *x, const emu_word *y, ptrdiff_t y_pitch, float alpha,
                  float beta);
    /* Join neighbours along k, a column or a row apart, into words of two s16. */
    void (*pair_cols)(const emu_block *from, emu_word *to, ptrdiff_t pitch);
    void (*pair_rows)(const emu_block *from, emu_word *to, ptrdiff_t pitch);
    /* Dropout's 0 or 1 for the positions first + r * row + c * col. */
    void (*draw)(const emu_block *to, uint32_t first, uint32_t row, uint32_t col, uint32_t seed,
                 uint32_t threshold);
} emu_kernels;

/* Fastest first, and ending in NULL. */
extern const emu_kernels *const emu_all_kernels[];
extern const char *const emu_step_names[];

#endif
