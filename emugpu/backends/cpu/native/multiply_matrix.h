/* The vector micro-kernel of a matrix unit, which gives the bits of numerics/unit.h.
 * An isa_*.c file includes it. */

#include "unit_exponents.h"
#include "unit_narrow.h"
#include "unit_wide.h"

#include "unit_floor.h"
#include "unit_scaled.h"

KERNEL void multiply_matrix(const emu_strip *strip) {
    if (strip->depth == 0) return multiply_f32(strip);
    const int scaled = strip->unit.exact_run != 0;
    const int narrow = !scaled && strip->tame && is_narrow(&strip->unit);
    const int floored = strip->tame && is_floored(&strip->unit);
    emu_round_towards(narrow ? EMU_ZERO : EMU_FLOOR);
    for (ptrdiff_t lane = 0; lane < strip->lanes; lane += TILE_LANES) {
        const ptrdiff_t left = (strip->lanes - lane) / LANES;
        const ptrdiff_t vectors = left < TILE_VECTORS ? left : TILE_VECTORS;
        if (narrow && multiply_narrow(strip, lane, vectors)) continue;
        if (floored && multiply_floored(strip, lane, vectors)) continue;
        if (narrow) emu_round_towards(EMU_FLOOR);
        if (scaled) multiply_block_scaled(strip, lane, vectors);
        else multiply_wide(strip, lane, vectors);
        if (narrow) emu_round_towards(EMU_ZERO);
    }
    emu_round_towards(EMU_NEAREST);
}
