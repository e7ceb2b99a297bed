"""Which plans can run on Hopper's tensor cores, and with which tiles.

Each row of `data/tensor_tiles.csv` is a tile of one of the two kernels. It holds the nanoseconds
that a work-group was measured to take for 128 bytes of k, and for starting and finishing a tile.
"""

from __future__ import annotations

import csv
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from emugpu.devices.strategy import Strategy, panel_depth
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.dot import Dot, matrix_dot
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.opencl_kernel import (
    TensorReduction,
    dequantizes_weights,
    element_bytes,
    group_tile,
    instruction_terms,
)
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Level
from emugpu.problem.dtypes import DType

_MOST_PARTIAL_SUMS = 2**30
_ADD_BIAS = Level(parts=1, onto="bias")

# Measured on an H100 and an H200.
_CACHE_BYTES_PER_NS = 85  # for each compute unit
_MISSING_ROW_NS = 2.7  # TMA is slow to fill rows that lie past an operand's end
_REPACK_NS = 6000
_REPACKED_PER_NS = 500


class TensorTile(NamedTuple):
    kernel: str
    weights: str  # "quantized" if the tile is only for such weights, and otherwise "plain"
    unroll_m: int
    unroll_n: int
    wg_m: int
    wg_n: int
    panel_bytes: int
    buffers: int
    panel_ns: int
    tile_ns: int

    @property
    def name(self) -> str:
        sizes = f"{self.unroll_m * self.wg_m}x{self.unroll_n * self.wg_n}"
        return f"{self.kernel}-{sizes}-{self.wg_m}x{self.wg_n}-{self.panel_bytes}"

    def strategy(self, itemsize: int) -> Strategy:
        depth = self.panel_bytes // itemsize
        return Strategy(
            unroll_m=self.unroll_m,
            unroll_n=self.unroll_n,
            unroll_k=depth,
            subgroup_size=32,
            wg_m=self.wg_m,
            wg_n=self.wg_n,
            block_m=2**31,
            block_n=2**15 * self.unroll_n * self.wg_n,
            fixed_wg=True,
            slm_a=True,
            slm_b=True,
            slm_buffers=self.buffers,
            slm_unroll_k=depth,
        )


@cache
def tensor_tiles() -> tuple[TensorTile, ...]:
    text = (Path(__file__).parent / "data/tensor_tiles.csv").read_text(encoding="utf-8")
    rows = list(csv.reader(text.splitlines()))[1:]
    return tuple(TensorTile(row[0], row[1], *map(int, row[2:])) for row in rows)


def tensor_reduction(plan: Plan, unit: str) -> TensorReduction | None:
    """None unless `unit` has the plan's instruction, and the kernels can sum in its order."""
    arithmetic, params, gemm = plan.arithmetic, plan.problem.attrs.params(), plan.gemm
    if unit != "hopper" or not _fits_instruction(arithmetic.dot, unit):
        return None
    if any(x.operand in params and params[x.operand].has_groups for x in arithmetic.steps):
        return None
    reduction = _two_levels(arithmetic, gemm.k)
    parts = reduction.count_parts(gemm.k) if reduction else 1
    sums = parts * gemm.batch * round_up(gemm.m, 256) * round_up(gemm.n, 128)
    return reduction if parts == 1 or sums <= _MOST_PARTIAL_SUMS else None


def _fits_instruction(dot: Dot, unit: str) -> bool:
    """Whether `dot` is the unit's instruction, or that instruction with fewer terms."""
    own = dot.factors and matrix_dot(unit, *dot.factors, dot.accumulator)
    if not own or own.adder is None or dot.terms > own.terms:
        return False
    return dot == replace(own, adder=replace(own.adder, terms=dot.terms))


def _two_levels(arithmetic: Arithmetic, k: int) -> TensorReduction | None:
    """The reduction as a split-K with chunks inside it, or None if it has any other form."""
    reduction = arithmetic.reduction
    levels = list(reduction.levels)
    if reduction.exceptions or not 0 < k <= reduction.block_k:
        return None
    if levels and (arithmetic.start or arithmetic.accumulator != DType.F32):
        return None
    if reduction.races and reduction.race_seed is not None:
        return None
    if not all(map(_adds_in_f32, levels)):
        return _split_with_stores(*levels)
    # An inner chunk that is at least as long as the chunk around it divides nothing.
    while (
        len(levels) > 1 and _is_chunks(levels[-2]) and levels[-1] == Level(chunk=levels[-1].chunk)
    ):
        if (levels[-1].chunk or k) < (levels[-2].chunk or k):
            break
        levels.pop()
    panel = 4 * arithmetic.dot.terms
    pads = reduction.first_tile > 1 or arithmetic.dot.terms < instruction_terms(arithmetic.dot)
    fits = levels and not pads and _is_chunks(levels[-1]) and levels[-1].among == "thread"
    chunk = (levels[-1].chunk or 0) if fits else 0
    fits_panels = chunk and (chunk % panel == 0 or chunk in (panel // 2, panel // 4))
    chunks = levels.pop() if fits_panels else None
    if len(levels) > 1 or any(level.scales for level in levels):
        return None
    return TensorReduction(levels[0] if levels else None, chunks)


def _split_with_stores(split_k: Level, *inner: Level) -> TensorReduction | None:
    """A split-K that rounds its sums to 16 bits, or that has a bias in its first partition."""
    adds_bias = inner == (_ADD_BIAS,)
    if inner and not adds_bias:
        return None
    if split_k.onto == "bias" and not inner and split_k.stored_as is None:
        split_k, adds_bias = replace(split_k, onto="nothing"), True
    plain = Level(
        parts=split_k.parts,
        chunk=split_k.chunk,
        multiple=split_k.multiple,
        stored_as=split_k.stored_as,
        type=split_k.type,
        among=split_k.among,
    )
    in_floats = {split_k.type, split_k.stored_as} <= {None, DType.F32, DType.F16, DType.BF16}
    if split_k != plain or not in_floats or (split_k.parts or 0) < 2:
        return None
    return TensorReduction(split_k, None, adds_bias)


def _adds_in_f32(level: Level) -> bool:
    in_f32 = {level.type, level.stored_as} <= {None, DType.F32}
    return in_f32 and level.onto in ("nothing", "zero") and not level.has_buffers


def _is_chunks(level: Level) -> bool:
    return level.chunk is not None and (level.parts, level.cuts, level.remainder) == (None,) * 3


def _wgmma_accepts(plan: Plan, strategy: Strategy, reduction: TensorReduction) -> bool:
    """A warp has 16 rows of src and the tile's whole width. Chunks need twice the accumulators."""
    widths = range(32, 129 if reduction.chunks else 257, 32)
    return (
        plan.arithmetic.accumulator == DType.F32
        and (strategy.subgroup_size, strategy.unroll_n, strategy.wg_m) == (32, 16, 1)
        and strategy.wg_n in (1, 2, 4, 8)
        and strategy.unroll_m in widths
        and strategy.slm_buffers >= 2
    )


def _streamed_accepts(plan: Plan, strategy: Strategy, reduction: TensorReduction) -> bool:
    """It cannot take fp8, for which `mma.sync` gives other bits than `wgmma`."""
    sizes = (strategy.unroll_m, strategy.unroll_n, strategy.wg_m, strategy.wg_n)
    tile_m, tile_n = strategy.unroll_m * strategy.wg_m, strategy.unroll_n * strategy.wg_n
    size, depth = element_bytes(plan.arithmetic.dot), panel_depth(strategy)
    return (
        size > 1
        and reduction.chunks is None
        and all(each.bit_count() == 1 for each in (*sizes, depth))
        and (strategy.subgroup_size, strategy.slm_buffers >= 2) == (32, True)
        and strategy.unroll_m >= 16 <= 2 * strategy.unroll_n
        and tile_m >= 32
        and tile_m + tile_n <= 256
        and 64 <= depth * size <= 512 * min(2, strategy.wg_m * strategy.wg_n)
        and strategy.unroll_m * strategy.unroll_n <= 32 * 128
        and strategy.wg_m * strategy.wg_n <= 4
    )


ACCEPTS = {"wgmma": _wgmma_accepts, "streamed": _streamed_accepts}


def ranked_tensor_tiles(
    plan: Plan, reduction: TensorReduction, units: int, kernels: Sequence[str] = tuple(ACCEPTS)
) -> list[Strategy]:
    """The tiles of `kernels` that can run the plan on so many compute units, the fastest first."""
    size = element_bytes(plan.arithmetic.dot)
    is_quantized = dequantizes_weights(plan.arithmetic, plan.gemm.a_type)
    tiles = [
        tile
        for tile in tensor_tiles()
        if tile.kernel in kernels
        and (is_quantized or tile.weights == "plain")
        and ACCEPTS[tile.kernel](plan, tile.strategy(size), reduction)
    ]
    tiles.sort(key=lambda tile: _nanoseconds(plan, reduction, units, tile))
    return [tile.strategy(size) for tile in tiles]


def sums_in_turn(plan: Plan, strategy: Strategy, reduction: TensorReduction, units: int) -> bool:
    """Whether each of wgmma's work-groups should sum all the partitions of its tiles. That keeps
    the partial sums in registers, but needs enough tiles for half of the compute units."""
    gemm, (tile_m, tile_n) = plan.gemm, group_tile(strategy)
    tiles = ceil_div(gemm.m, tile_m) * ceil_div(gemm.n, tile_n) * gemm.batch
    fits = reduction.chunks is None and tile_m <= 160
    return fits and reduction.count_parts(gemm.k) > 1 and 2 * tiles > units


def work_of(
    plan: Plan, reduction: TensorReduction, tile: TensorTile, in_turn: bool = False
) -> tuple[int, float]:
    """The number of tasks that work-groups share, and the 128-byte k panels in each."""
    gemm, dot = plan.gemm, plan.arithmetic.dot
    parts = 1 if in_turn else reduction.count_parts(gemm.k)
    across = ceil_div(gemm.m, tile.unroll_m * tile.wg_m)
    down = ceil_div(gemm.n, tile.unroll_n * tile.wg_n)
    return across * down * gemm.batch * parts, gemm.k / dot.terms / 4 / parts


def _nanoseconds(plan: Plan, reduction: TensorReduction, units: int, tile: TensorTile) -> float:
    """A rough time, which is only used to rank tiles."""
    gemm, size = plan.gemm, element_bytes(plan.arithmetic.dot)
    in_turn = tile.kernel == "wgmma" and sums_in_turn(plan, tile.strategy(size), reduction, units)
    tiles, panels = work_of(plan, reduction, tile, in_turn)
    waves = ceil_div(tiles, units)
    time = waves * (tile.tile_ns + tile.panel_ns * panels)
    if tile.kernel == "wgmma":
        # With every compute unit at work, the L2 cache's bandwidth may be the limit.
        rows, busy = tile.unroll_m + min(gemm.n, 16 * tile.wg_n), min(1, tiles / units)
        time = max(time, waves * panels * busy * 128 * rows / _CACHE_BYTES_PER_NS)
        loads_all = gemm.n > 16 * tile.wg_n or tile.wg_n > 4
        missing = -gemm.n % (16 * tile.wg_n) if loads_all else 0
        time = max(time, _MISSING_ROW_NS * (missing + -gemm.m % tile.unroll_m) * panels)
        if not in_turn and (parts := reduction.count_parts(gemm.k)) > 1:
            # Each task stores its partial sums, and the last of a tile loads them all.
            sums = tile.unroll_m * min(gemm.n, 16 * tile.wg_n)
            time += (2 * waves + parts) * 4 * sums / _CACHE_BYTES_PER_NS
    tma_transposes = tile.kernel == "wgmma" and size == 2 and tile.unroll_m % 64 == 0
    as_stored = gemm.a_type.bits == 8 * size and (gemm.transa or tma_transposes)
    if tile.weights == "plain" and not (as_stored and gemm.lda * size % 16 == 0):
        time += _REPACK_NS + gemm.m * gemm.k / _REPACKED_PER_NS
    return time
