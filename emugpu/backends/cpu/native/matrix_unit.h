/* The micro-kernel for a matrix unit (a tensor core or DPAS), with the bits of numerics/unit.h. For
 * each register tile it tries a fast kernel, and falls back on the general one if that declines. */

#include "unit_exponents.h"
#include "unit_int32.h"
#include "unit_general.h"

#include "unit_dpas.h"
#include "unit_block_scaled.h"

KERNEL void multiply_matrix(const emu_strip *strip) {
    if (strip->depth == 0) return multiply_f32(strip);
    const int scaled = strip->unit.exact_run != 0;
    const int use_int32 = !scaled && strip->in_fast_range && suits_int32(&strip->unit);
    const int use_dpas = strip->in_fast_range && is_dpas(&strip->unit);
    emu_round_towards(use_int32 ? EMU_ZERO : EMU_FLOOR);
    for (ptrdiff_t lane = 0; lane < strip->lanes; lane += TILE_LANES) {
        const ptrdiff_t left = (strip->lanes - lane) / LANES;
        const ptrdiff_t vectors = left < TILE_VECTORS ? left : TILE_VECTORS;
        if (use_int32 && multiply_int32(strip, lane, vectors)) continue;
        if (use_dpas && multiply_dpas(strip, lane, vectors)) continue;
        if (use_int32) emu_round_towards(EMU_FLOOR);
        if (scaled) multiply_block_scaled(strip, lane, vectors);
        else multiply_general(strip, lane, vectors);
        if (use_int32) emu_round_towards(EMU_ZERO);
    }
    emu_round_towards(EMU_NEAREST);
}

#include "gemv_int4.h"
