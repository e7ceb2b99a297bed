"""Where the packed kernel keeps its copies of A and B; see `kernels/packed.cl`."""

from __future__ import annotations

from typing import NamedTuple

from emugpu.backends.opencl.binding import FACTORS, Placements, layout_of
from emugpu.backends.opencl.specialise import PACK_ROWS, PACK_STRANDS
from emugpu.devices.strategy import panel_depth
from emugpu.plans.launches import Range3, ceil_div, round_up
from emugpu.plans.plan import Plan

_STRAND_BYTES = 16
_LINE_BYTES = 128
_SHUFFLED_ROWS = 16


class Packing(NamedTuple):
    size: int
    totals: int  # the words at the start that must be zero before packing
    places: tuple[tuple[int, int, int, int], ...]  # the arguments packed_a and packed_b
    gws: Range3
    lws: Range3


def plan_packing(plan: Plan, placements: Placements) -> Packing:
    gemm, arithmetic, strategy = plan.gemm, plan.arithmetic, plan.strategy
    strands = round_up(gemm.k, panel_depth(strategy)) // _STRAND_BYTES
    pitches = [round_up(rows, _SHUFFLED_ROWS) for rows in (gemm.m, gemm.n)]
    batched = [any(layout_of(plan, name, placements[name]).batch_steps) for name in FACTORS]
    rows_a, rows_b = (p * (gemm.batch if b else 1) for p, b in zip(pitches, batched, strict=True))
    has_totals = arithmetic.src.zero_point or arithmetic.weights.zero_point
    totals_size = round_up(4 * (rows_a + rows_b), _LINE_BYTES) if has_totals else 0
    start_a = totals_size // _STRAND_BYTES
    start_b = start_a + rows_a * strands
    places = (
        (start_a, pitches[0], batched[0] * pitches[0] * max(strands, 1), 0),
        (start_b, pitches[1], batched[1] * pitches[1] * max(strands, 1), rows_a),
    )
    across = ceil_div(gemm.m, PACK_ROWS) + ceil_div(gemm.n, PACK_ROWS)
    groups, items = across * ceil_div(strands, PACK_STRANDS), PACK_ROWS * PACK_STRANDS
    overhang = max(strategy.unroll_m * strategy.wg_m, strategy.unroll_n * strategy.wg_n)
    size = (start_b + rows_b * strands + overhang) * _STRAND_BYTES
    return Packing(size, totals_size // 4, places, (groups * items, 1, gemm.batch), (items, 1, 1))
