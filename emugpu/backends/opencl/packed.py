"""The packing launch of `kernels/packed.cl`, and its layout of A and B in the scratch buffer."""

from __future__ import annotations

import struct
from typing import NamedTuple

from emugpu.backends.opencl.binding import INPUTS, Placements, varies_over_batch
from emugpu.backends.opencl.schedule import Command, whole_spans
from emugpu.devices.strategy import panel_depth
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.opencl_kernel import group_tile
from emugpu.plans.plan import Plan

PACK_ROWS = 32
PACK_VECS = 8

_VEC_BYTES = 16
_LINE_BYTES = 128
_PERMUTED_ROWS = 16


class Packing(NamedTuple):
    scratch_bytes: int | None = None
    descs: tuple[bytes, ...] = ()  # the kernel arguments desc_a and desc_b
    commands: tuple[Command, ...] = ()


def plan_packing(plan: Plan, placements: Placements) -> Packing:
    gemm, arithmetic, strategy = plan.gemm, plan.arithmetic, plan.strategy
    vecs = round_up(gemm.k, panel_depth(strategy)) // _VEC_BYTES
    pitches = [round_up(rows, _PERMUTED_ROWS) for rows in (gemm.m, gemm.n)]
    batched = [varies_over_batch(plan, placements, name) for name in INPUTS]
    rows_a, rows_b = (p * (gemm.batch if b else 1) for p, b in zip(pitches, batched, strict=True))
    has_row_sums = arithmetic.src.zero_point or arithmetic.weights.zero_point
    row_sums_size = round_up(4 * (rows_a + rows_b), _LINE_BYTES) if has_row_sums else 0
    start_a = row_sums_size // _VEC_BYTES
    start_b = start_a + rows_a * vecs
    descs = (
        struct.pack("4q", start_a, pitches[0], batched[0] * pitches[0] * max(vecs, 1), 0),
        struct.pack("4q", start_b, pitches[1], batched[1] * pitches[1] * max(vecs, 1), rows_a),
    )
    across = ceil_div(gemm.m, PACK_ROWS) + ceil_div(gemm.n, PACK_ROWS)
    groups, items = across * ceil_div(vecs, PACK_VECS), PACK_ROWS * PACK_VECS
    size = (start_b + rows_b * vecs + max(group_tile(strategy))) * _VEC_BYTES
    clear = Command("clear_row_sums", whole_spans(plan), (row_sums_size // 4, 1, 1), None, descs)
    pack = Command("pack", whole_spans(plan), (groups * items, 1, gemm.batch), (items, 1, 1), descs)
    return Packing(size, descs, tuple(each for each in (clear, pack) if each.gws[0]))
