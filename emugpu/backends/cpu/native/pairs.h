/* The interface to the kernels that emulate NVIDIA's tensor cores on *pairs*: words that hold two
 * f16 or bf16 inputs, as they are stored. They are the GEMV, and the parts of the rounding test.
 *
 * A "line" is a row of a or a column of b. The unit takes 8 or 16 terms, truncates its products
 * and its f32 sum, and keeps 23 to 25 fraction bits.
 */
#ifndef EMU_PAIRS_H
#define EMU_PAIRS_H

#include "kernels.h"

/* Lines are read this many terms at a time. */
enum { EMU_CHUNK_TERMS = 32, EMU_MOST_PANEL_LINES = 32 };

/* Consecutive k indices of some lines. The strides are in bytes. */
typedef struct {
    const char *data;
    ptrdiff_t along, across, depth, count;
} emu_lines;

/* sums[l] continues with a[h] * b[h][l]. b has unit stride along its lines or across them, and is
 * padded with zeros to a whole chunk. `a` must be in range that far, and `sums` must be
 * padded to whole panels. */
typedef struct {
    emu_lines b;
    int type;
    const emu_unit *unit;
    const emu_word *a, *a_exponents;
    emu_word *sums;
} emu_pair_gemv;

/* A panel holds `panel_lines` lines of bf16, as words[pair][line]. For each sequential accumulation
 * it also has the squares of two norms of each line, as norms[2][line]. Panels are `stride` words
 * apart. */
typedef struct {
    emu_word *words, *norms;
    ptrdiff_t stride;
} emu_pair_panels;

/* One sequential accumulation of the outputs of two panels, of which a has `rows` lines in use. */
typedef struct {
    emu_pair_panels a, b;
    ptrdiff_t rows, depth;
    const emu_unit *unit;
} emu_pair_block;

typedef struct {
    ptrdiff_t panel_lines;
    int most_open_percent; /* past this share of open outputs, the micro-kernel is faster */
    /* Prepare `a_exponents` for a GEMV with this b. Returns 0 if a is out of range. */
    int (*scan_vector)(const emu_pair_gemv *gemv, ptrdiff_t depth, emu_word *exponents);
    /* Returns 0 if b or a sum is out of range. If b is contiguous across its lines, the sums are in
     * an order of the kernel's own, which `interleave` undoes. */
    int (*gemv)(const emu_pair_gemv *gemv);
    void (*interleave)(emu_word *sums, ptrdiff_t count);
    /* Pack lines, with zeros up to a whole chunk and panel, and add to their norms. Returns whether
     * all values are in range. */
    int (*pack)(const emu_lines *lines, const emu_pair_panels *to, int terms);
    /* Write low[row][line] and then high[row][line], between which the unit's sums lie. */
    void (*enclose)(const emu_pair_block *block, emu_word *ends);
    /* List the outputs whose ends round to different bf16 values, as row * panel_lines + line.
     * Returns their number, and pads the list with zeros to a whole panel. */
    ptrdiff_t (*list_open)(const emu_word *ends, ptrdiff_t rows, ptrdiff_t lines, int32_t *open);
    /* The unit's sums for the listed outputs. Returns 0 if a total overflowed. */
    int (*recompute)(const emu_pair_block *block, const int32_t *open, ptrdiff_t count,
                     emu_word *sums);
} emu_pair_kernels;

/* The kernels that go with those of an `emu_kernels`, or NULL if it has none. */
const emu_pair_kernels *emu_pair_kernels_for(const char *isa);

#endif
