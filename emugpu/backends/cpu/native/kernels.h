/* The engine's interface to the SIMD kernels: a table of functions for each instruction set.
 *
 * The kernels compute out[row][lane] from a[row][k] and b[k][lane]. A "lane" is a column of b and
 * of the output, since SIMD vectors run along that axis. A "pitch" is the distance between rows.
 *
 * All data is in 4-byte words, declared as float. A word holds an f32, a narrower float widened to
 * f32, an s32, two s16 or four s8. No pointer need be aligned.
 */
#ifndef EMU_KERNELS_H
#define EMU_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#include "numerics.h"

typedef float emu_word __attribute__((aligned(1), may_alias));

#define EMU_TYPE_NUMBER(name, bits) EMU_##name,
enum emu_type { EMU_EACH_TYPE(EMU_TYPE_NUMBER) EMU_TYPES };

#define EMU_STEP_NUMBER(step) EMU_##step,
enum emu_step { EMU_EACH_STEP(EMU_STEP_NUMBER) };

/* The kinds of dot product, each of which has its own micro-kernel. Those on the second line are
 * optional faster forms: two s16 or four s8 in a word, and F16 for inputs that are all f16 values.
 * F16 itself accumulates in f16 but takes any f32 inputs. */
#define EMU_EACH_DOT(X)            \
    X(F32) X(F16) X(S32) X(MATRIX) \
    X(S16X2) X(S8X4) X(F16_INPUTS)
#define EMU_DOT_NUMBER(name) EMU_DOT_##name,
enum emu_dot_kind { EMU_EACH_DOT(EMU_DOT_NUMBER) EMU_DOT_KINDS };

enum emu_rounding { EMU_UNROUNDED, EMU_TO_F16, EMU_TO_BF16 };
enum { EMU_STRIP_ROWS = 6 }; /* the height of a register tile: MR in BLIS */

/* The bytes of an element in a NumPy array. */
static inline ptrdiff_t emu_itemsize(int type) {
#define EMU_SIZE_CASE(name, bits) case EMU_##name: return (bits + 7) / 8;
    switch (type) {
        EMU_EACH_TYPE(EMU_SIZE_CASE)
    default: __builtin_trap();
    }
}

static inline int emu_is_integer(int type) {
#define EMU_IS_TYPE(name, bits) type == EMU_##name ||
    return EMU_EACH_INTEGER_TYPE(EMU_IS_TYPE) 0;
}

/* A strided matrix in the user's memory. Strides are in bytes. With `nibbles`, two 4-bit elements
 * share a byte, strides are in nibbles, and `odd` says that the first element is a high nibble.
 * `load` and `store` do not accept such views. */
typedef struct {
    char *data;
    ptrdiff_t row, col;
    char type, byteswapped, nibbles, odd;
} emu_view;

/* A row-major matrix of words. */
typedef struct {
    emu_word *data;
    ptrdiff_t pitch, rows, cols;
} emu_block;

/* The arguments of a micro-kernel, which accumulates a strip (a few rows) of outputs over k:
 *
 *     out[r][l] = in[r][l], or +0 if `in` is NULL
 *     for h in 0 .. depth-1, in order:  out[r][l] += a[r][h] * b[h][l]
 *
 * There are at most EMU_STRIP_ROWS rows, and `lanes` is a multiple of the vector width. b is stored
 * in micro-panels of `tile_lanes` lanes, `b_panel` words apart. `b_ahead` is the prefetch distance
 * for b, in bytes.
 *
 * The matrix-unit kernel takes `unit.terms` products per instruction, and `depth` must be a
 * multiple of that. It also needs the results of `scan_exponents_a` and `scan_exponents_b`.
 */
typedef struct {
    const emu_word *a, *b, *in;
    emu_word *out;
    ptrdiff_t a_pitch, b_pitch, b_panel, b_ahead, in_pitch, out_pitch;
    ptrdiff_t rows, lanes, depth, k_blocks, shortfall;
    emu_unit unit;
    /* Exponents take a byte each, so one word covers four k indices. Their pitch is a_pitch / 4 for
     * a, and b_pitch for b. */
    const emu_word *a_exponents, *b_exponents;
    ptrdiff_t exponents_panel;
    int in_fast_range; /* of all of a and b; see unit_exponents.h */
} emu_strip;

typedef void (*emu_multiply)(const emu_strip *strip);

/* A block of b as 4- or 8-bit integers. Each dequantizes to (q - zero_point) * scale.
 *
 * q is `(stored bits ^ flip) & mask`: flipping the sign bit biases a signed value, so q is never
 * negative. The view has unit stride along k or along the lanes, and starts on a byte boundary.
 * `depth` is a multiple of 8, and `lanes` is a multiple of the vector width.
 */
typedef struct {
    emu_view view;
    ptrdiff_t depth, lanes;
    uint32_t flip, mask;
    const emu_word *zero_points, *scales; /* one for each lane */
    int rounding, has_small_zero_points;
} emu_quantized;

/* A scale for each row of a strip, or for each lane. With `by_row`, NULL means all ones. */
typedef struct {
    const emu_word *data;
    int by_row;
} emu_scale;

/* The arguments of a combine step: sum += partial * scales[0] * scales[1]. Each operation is
 * rounded, unless `fused` makes the last two an FMA. If `sum` is NULL, `partial` is scaled in
 * place. The width is a multiple of the vector width. */
typedef struct {
    emu_block partial;
    emu_word *sum;
    emu_scale scales[2];
    int from_s32, fused;
} emu_combine;

/* A "chain" is one sequential accumulation of a reduction. The chain kernels compute all chains of
 * a few rows in f32, and keep each one's sums. Where `starts` is set they begin at +0.
 *
 * A piece adds to one chain the products at k_indices[begin] to k_indices[end - 1].
 * A sweep deals the products from index k on to consecutive chains, `run` to each in turn, and goes
 * round `repeats` times. An addition adds `count` consecutive slots to as many others. */
typedef struct { int32_t chain, begin, end, starts; } emu_piece;
typedef struct { int32_t chain, chains, k, run, repeats, starts; } emu_sweep;
typedef struct { int32_t to, addend, count, rule; } emu_addition;
enum { EMU_SWEEP_ROWS = 3, EMU_PERIOD_UNIT = 64 };
enum { EMU_READ_AHEAD = 8, EMU_PANEL_DEPTH = 32, EMU_PANEL_LANES = 32 };

/* A run is read four words at a time. */
static inline ptrdiff_t emu_words_read(const emu_sweep *sweep) {
    return sweep->run == 1 ? 1 : (sweep->run + 3) / 4 * 4;
}

/* The end of the k indices that vectors read for a sweep's first `lanes` chains. */
static inline ptrdiff_t emu_reach(const emu_sweep *sweep, ptrdiff_t lanes) {
    const ptrdiff_t last = (ptrdiff_t)(sweep->repeats - 1) * sweep->chains + lanes - 1;
    return sweep->repeats ? sweep->k + last * sweep->run + emu_words_read(sweep) : 0;
}

/* b has `depth` rows, and `pitch` is the length of the last axis of `sums`.
 *
 * `multiply_pieces` needs a row-major b of whole vectors, and writes sums[chain][row][lane]. It
 * reads EMU_READ_AHEAD entries past a piece's end in `k_indices`. `multiply_panels` copies any b of
 * up to EMU_PANEL_LANES instead, a panel at a time. The pieces of panel p begin at starts[p].
 *
 * `multiply_sweeps` needs a column-major b and at most EMU_SWEEP_ROWS, and writes
 * sums[row][lane][chain]. Runs longer than one need f32, a single row, and `dealt_a` from
 * `deal_runs`. For the first `padded_lanes`, a and b may be read as far as `emu_reach` says. A
 * vector holds `width` chains of a column. That may be a fraction of a vector if it is 2, 4 or 8,
 * and is the pitch, and there is a single row and f32.
 *
 * `multiply_periodic` takes one row and one contiguous column, where index k belongs to chain
 * k % period. It writes the sums of `pitch` chains from `first_k` on, and with `adds_pairs` folds
 * them once, at a distance of 1. The period and the pitch are multiples of EMU_PERIOD_UNIT.
 *
 * A b that is read in place is f32, f16 or bf16, in the machine's byte order. */
typedef struct {
    const emu_word *a, *dealt_a;
    emu_view b;
    emu_word *sums;
    ptrdiff_t a_pitch, rows, lanes, pitch, first_k, depth, padded_lanes, width;
    const int32_t *k_indices;
} emu_chain_strip;

typedef struct {
    const char *name;
    int (*usable)(void);
    ptrdiff_t vector_lanes, tile_lanes;
    emu_multiply multiply[EMU_DOT_KINDS];
    /* The f32 micro-kernel for a column-major b, with b[h][l] at b[l * b_pitch + h]. It loads whole
     * vectors along k, so if `depth` is less than a vector it reads back before b. A GEMV without
     * `in` may cover several `k_blocks` of `depth` elements, of which the last is shorter by
     * `shortfall`. Each block's sums go to their own row of `out`. */
    emu_multiply multiply_transposed;
    /* GEMV on int4 or int8 weights, dequantized in registers. It accumulates into f32 `sums`. */
    void (*gemv_quantized)(const emu_quantized *b, const emu_word *a, emu_word *sums);
    /* The same with a matrix unit of 16 terms, or NULL. The weights must have 4 bits and integer
     * zero points, and be rounded to f16 or bf16. `depth` is a multiple of 16. */
    void (*gemv_int4)(const emu_quantized *b, const emu_unit *, const emu_word *a, emu_word *sums);
    /* Dequantize b into micro-panels of `tile_lanes` lanes, `stride` words apart. */
    void (*dequantize)(const emu_quantized *b, emu_word *panels, ptrdiff_t pitch, ptrdiff_t stride);
    /* Extract the exponents of a or b. Returns whether all values are in the fast range. */
    int (*scan_exponents_a)(const emu_strip *strip, emu_word *exponents);
    int (*scan_exponents_b)(const emu_strip *strip, emu_word *exponents);
    void (*multiply_pieces)(const emu_chain_strip *, const emu_piece *pieces, ptrdiff_t count);
    void (*multiply_panels)(const emu_chain_strip *, const emu_piece *, const int32_t *starts);
    void (*deal_runs)(const emu_chain_strip *, const emu_sweep *, ptrdiff_t count, emu_word *to);
    void (*multiply_sweeps)(const emu_chain_strip *, const emu_sweep *sweeps, ptrdiff_t count);
    void (*multiply_periodic)(const emu_chain_strip *, ptrdiff_t period, int adds_pairs);
    /* Run additions on slots of `words` each, or within each row of a block. */
    void (*add_slots)(emu_word *slots, ptrdiff_t words, const emu_addition *adds, ptrdiff_t count);
    void (*add_along)(const emu_block *sums, const emu_addition *adds, ptrdiff_t count);
    /* Halve `count` words in place, `folds` times: in each group of 2 * distance * `width`, add the
     * second half to the first. Distances are powers of two, and `width` is 1 or whole vectors. It
     * may overrun by two vectors. */
    void (*fold)(emu_word *words, ptrdiff_t count, const int32_t *distances, int folds,
                 ptrdiff_t width);
    void (*combine)(const emu_combine *combine);
    /* Widen to f32, or to s32 if `as_integers`. */
    void (*load)(const emu_view *from, const emu_block *to, int as_integers);
    /* Round or saturate to the view's type, unless `as_bits`. It overwrites `from`. */
    void (*store)(const emu_block *from, const emu_view *to, int as_bits);
    /* Expand `count` nibbles to a byte each, starting at the high nibble of `from` if `odd`. */
    void (*split_nibbles)(const char *from, int odd, ptrdiff_t count, char *to);
    /* x = step(x, y, alpha, beta) for one of the steps in EMU_EACH_STEP, by number. */
    void (*apply)(int step, const emu_block *x, const emu_word *y, ptrdiff_t y_pitch, float alpha,
                  float beta);
    /* Merge `count` (2 or 4) integers from adjacent columns, or rows, into each word. */
    void (*merge_cols)(const emu_block *from, emu_word *to, ptrdiff_t pitch, int count);
    void (*merge_rows)(const emu_block *from, emu_word *to, ptrdiff_t pitch, int count);
    /* Fill a block with the Philox bits of the output positions first + r * row + c * col. */
    void (*random_bits)(const emu_block *to, uint32_t first, uint32_t row, uint32_t col,
                        uint32_t seed);
    /* Turn random bits into a dropout mask: 1.0 where they exceed `threshold`, else 0.0. */
    void (*dropout_mask)(const emu_block *x, uint32_t threshold);
} emu_kernels;

/* Fastest first, and ending in NULL. The last is the portable one. */
extern const emu_kernels *const emu_all_kernels[];
extern const char *const emu_step_names[];
extern const char *const emu_type_names[];
extern const char *const emu_dot_names[];

#endif
