/* The loops that depend on the instruction set, as one table for each set.
 *
 * All of them work on 4-byte words, declared as float: an f32 value, a narrower float widened to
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

/* What a word of a or b holds, and so how a chain goes on. Those of the second line are faster
 * forms for narrow factors, which any table may lack: HALVES is F16 on f16 values only. */
#define EMU_EACH_CHAIN(X)             \
    X(F32) X(F16) X(S32) X(MATRIX)    \
    X(S16_PAIRS) X(S8_QUADS) X(HALVES)
#define EMU_CHAIN_NUMBER(name) EMU_CHAIN_##name,
enum emu_chain { EMU_EACH_CHAIN(EMU_CHAIN_NUMBER) EMU_CHAINS };

enum emu_rounding { EMU_UNROUNDED, EMU_TO_F16, EMU_TO_BF16 };
enum { EMU_STRIP_ROWS = 6 };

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

/* A matrix in the user's memory. Strides count bytes, or half bytes if it is `packed`; its first
 * element is then the high half of its byte if `odd`. Only `decode` reads packed views. */
typedef struct {
    char *data;
    ptrdiff_t row, col;
    char type, byteswapped, packed, odd;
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
 *
 * A matrix chain takes `unit`'s terms at a time, and `depth` is a multiple of them. It also reads
 * what `note_a` and `note_b` have made of the same a and b.
 */
typedef struct {
    const emu_word *a, *b, *in;
    emu_word *out;
    ptrdiff_t a_pitch, b_pitch, b_panel, b_ahead, in_pitch, out_pitch;
    ptrdiff_t rows, lanes, depth, chains, lacking;
    emu_unit unit;
    /* A word of exponents stands for four terms. a's rows are a quarter as far apart as a's own;
     * b's are as far apart as b's own. */
    const emu_word *a_exponents, *b_exponents;
    ptrdiff_t exponents_panel;
    int tame;
} emu_strip;

typedef void (*emu_multiply)(const emu_strip *strip);

/* Part of b as integers of 4 or 8 bits, each of which becomes (code - zero_point) * scale.
 *
 * A code is `(field ^ flip) & mask`, and never negative. The view has unit stride along k or along
 * the lanes, and starts on a byte. `terms` is a multiple of 8, and `lanes` of a vector.
 */
typedef struct {
    emu_view view;
    ptrdiff_t terms, lanes;
    uint32_t flip, mask;
    const emu_word *zero_points, *scales; /* one for each lane */
    int rounding, has_small_zero_points;
} emu_codes;

/* A factor for each row of a strip, or for each lane. By rows, NULL stands for ones. */
typedef struct {
    const emu_word *data;
    int by_row;
} emu_scale;

/* sum += part * scales[0] * scales[1], with each operation rounded unless the last two are
 * `fused`. Without `sum`, the product replaces `part`. Both are whole vectors wide. */
typedef struct {
    emu_block part;
    emu_word *sum;
    emu_scale scales[2];
    int from_s32, fused;
} emu_join;

typedef struct {
    const char *name;
    int (*usable)(void);
    ptrdiff_t vector_lanes, tile_lanes;
    emu_multiply multiply[EMU_CHAINS];
    /* The f32 chain where b[h][l] lies at b[l * b_pitch + h], transposed in registers. It reads
     * whole vectors along k, so the terms before a short strip must make it up to one.
     * One row from +0 may have several `chains`, each of the next `depth` terms, but for
     * those that the last is `lacking`. Their sums are the rows of `out`. */
    emu_multiply multiply_transposed;
    /* Continue one row of f32 chains in `sums`, straight from the codes. */
    void (*multiply_codes)(const emu_codes *b, const emu_word *a, emu_word *sums);
    /* The codes' factors, as panels of `tile_lanes` lanes that lie `apart` words. */
    void (*decode)(const emu_codes *b, emu_word *panels, ptrdiff_t pitch, ptrdiff_t apart);
    /* Write the exponents of a strip's a or b. They return whether its values are `tame`. */
    int (*note_a)(const emu_strip *strip, emu_word *exponents);
    int (*note_b)(const emu_strip *strip, emu_word *exponents);
    void (*join)(const emu_join *join);
    /* Widen to f32, or to s32 if `as_integers`. */
    void (*load)(const emu_view *from, const emu_block *to, int as_integers);
    /* Round or saturate to the view's type, unless `as_bits`. The block is used up. */
    void (*store)(const emu_block *from, const emu_view *to, int as_bits);
    /* Give each half byte of `count`, from the high half of `from` if `odd`, a byte of its own. */
    void (*unpack)(const char *from, int odd, ptrdiff_t count, char *to);
    /* x = step(x, y, alpha, beta) for one of the steps in EMU_EACH_STEP, by number. */
    void (*apply)(int step, const emu_block *x, const emu_word *y, ptrdiff_t y_pitch, float alpha,
                  float beta);
    /* Join each `count` neighbours along k, 2 or 4, a column or a row apart, into one word. */
    void (*pack_cols)(const emu_block *from, emu_word *to, ptrdiff_t pitch, int count);
    void (*pack_rows)(const emu_block *from, emu_word *to, ptrdiff_t pitch, int count);
    /* The 32 random bits of the positions first + r * row + c * col. */
    void (*draw)(const emu_block *to, uint32_t first, uint32_t row, uint32_t col, uint32_t seed);
    /* Replace each word by 1 if its bits exceed `threshold`, and by 0 if not. */
    void (*exceed)(const emu_block *x, uint32_t threshold);
} emu_kernels;

/* Fastest first, and ending in NULL. The last is the portable one. */
extern const emu_kernels *const emu_all_kernels[];
extern const char *const emu_step_names[];
extern const char *const emu_type_names[];
extern const char *const emu_chain_names[];

#endif
