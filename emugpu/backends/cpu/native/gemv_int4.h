/* A matrix unit's GEMV on 4-bit weights, which are dequantized in registers. A tile that the fast
 * kernels decline goes through a small panel to the general micro-kernel. */

#include "gemv_int4_tile.h"

#include "gemv_int4_dpas.h"
#include "gemv_int4_int32.h"

INLINE emu_quantized part_of(emu_quantized b, ptrdiff_t h, ptrdiff_t depth, ptrdiff_t lane,
                             ptrdiff_t lanes) {
    b.view.data += (h * b.view.row + lane * b.view.col) / 2;
    b.depth = b.depth - h < depth ? b.depth - h : depth;
    b.lanes = b.lanes - lane < lanes ? b.lanes - lane : lanes;
    b.zero_points += lane, b.scales += lane;
    return b;
}

/* Accumulate up to INT4_DEPTH by TILE_LANES weights, whatever their values. */
KERNEL void gemv_by_panel(const emu_quantized b, const emu_unit *unit, const emu_word *a,
                          emu_word *sums) {
    vec panel[INT4_DEPTH * TILE_VECTORS], b_exponents[INT4_DEPTH * TILE_VECTORS / 4];
    emu_word a_exponents[INT4_DEPTH / 4];
    emu_strip strip = {.a = a, .b = (emu_word *)panel, .in = sums, .out = sums, .unit = *unit,
                       .b_pitch = b.lanes, .rows = 1, .lanes = b.lanes, .depth = b.depth,
                       .a_exponents = a_exponents, .b_exponents = (emu_word *)b_exponents};
    dequantize(&b, (emu_word *)panel, b.lanes, 0);
    strip.in_fast_range =
        scan_exponents_a(&strip, a_exponents) & scan_exponents_b(&strip, (emu_word *)b_exponents);
    multiply_matrix(&strip);
}

/* Accumulate up to INT4_DEPTH rows of b, from `lane` on. Returns the lane at which it stopped. */
INLINE ptrdiff_t int4_tiles(const emu_quantized b, const emu_unit *unit, const int4_terms *a,
                            emu_word *sums, ptrdiff_t lane, const int by_rows, const int rounding,
                            const int is_dpas) {
    const ptrdiff_t pitch = (by_rows ? b.view.row : b.view.col) / 2;
    const int least = emu_larger(unit->least_b, rounding == EMU_TO_F16 ? -14 : MIN_SCALE_EXPONENT);
    const size_t count = (size_t)b.depth / INT4_TERMS;
    for (; lane + INT4_LANES <= b.lanes; lane += INT4_LANES) {
        const char *from = b.view.data + (by_rows ? lane / 2 : lane * pitch);
        uvec words[2][LINE_WORDS];
        int4_tile tile;
        tile.codes = by_rows ? from : (const char *)words, tile.pitch = pitch, tile.flip = b.flip;
        tile.ahead = first_prefetch(from, pitch, lane, b.lanes, by_rows);
        if (!load_parameters(&tile, &b, lane, least, by_rows)) break;
        UNROLL for (int v = 0; v < 2; v++)
            if (!by_rows) load_columns(words[v], from + v * LANES * pitch, pitch, b.depth / 8);
        load_pair(tile.sums, sums + lane, by_rows);
        if (!(is_dpas ? int4_dpas(&tile, a, count, by_rows, rounding)
                      : int4_int32(&tile, a, count, unit, by_rows, rounding)))
            break;
        store_pair(sums + lane, tile.sums, by_rows);
    }
    return lane;
}

INLINE void int4_rows(const emu_quantized b, const emu_unit *unit, const emu_word *a,
                      emu_word *sums, const int by_rows, const int rounding) {
    const int as_dpas = is_dpas(unit) && unit->fraction_bits == 28;
    const int kept = !as_dpas ? 0 : rounding == EMU_TO_F16 ? 14 : 13;
    int is_fast = as_dpas || (suits_int32(unit) && unit->result_bits == 23 && safe_total(unit));
    int4_terms terms[INT4_INSTRUCTIONS];
    for (ptrdiff_t h = 0; h < b.depth; h += INT4_TERMS)
        is_fast &= split_terms(terms + h / INT4_TERMS, a + h, unit->least_a, kept, by_rows);
    for (ptrdiff_t lane = 0; lane < b.lanes; lane += TILE_LANES) {
        if (is_fast && as_dpas) lane = int4_tiles(b, unit, terms, sums, lane, by_rows, rounding, 1);
        else if (is_fast) lane = int4_tiles(b, unit, terms, sums, lane, by_rows, rounding, 0);
        if (lane < b.lanes)
            gemv_by_panel(part_of(b, 0, b.depth, lane, TILE_LANES), unit, a, sums + lane);
    }
}

KERNEL void gemv_int4(const emu_quantized *whole, const emu_unit *unit, const emu_word *a,
                      emu_word *sums) {
    const int by_rows = whole->view.col == 1, is_f16 = whole->rounding == EMU_TO_F16;
    for (ptrdiff_t h = 0; h < whole->depth; h += INT4_DEPTH) {
        const emu_quantized b = part_of(*whole, h, INT4_DEPTH, 0, whole->lanes);
        if (by_rows && is_f16) int4_rows(b, unit, a + h, sums, 1, EMU_TO_F16);
        else if (by_rows) int4_rows(b, unit, a + h, sums, 1, EMU_TO_BF16);
        else if (is_f16) int4_rows(b, unit, a + h, sums, 0, EMU_TO_F16);
        else int4_rows(b, unit, a + h, sums, 0, EMU_TO_BF16);
    }
}
