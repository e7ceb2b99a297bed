"""The tiles for plans that are not one plain chain.

Each row of `data/tensor_tiles.csv` is a tile of a tensor-core kernel, with the nanoseconds
that a work-group was measured to take for 128 bytes of each row, and for a tile's start and end.
"""

from __future__ import annotations

import csv
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from emugpu.backends.opencl import streamed, wgmma
from emugpu.backends.opencl.choice import is_one_plain_chain
from emugpu.backends.opencl.cuts import Cuts
from emugpu.backends.opencl.tensor import holder_of, native_cuts
from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.plans.launches import ceil_div
from emugpu.plans.plan import Plan

_WHOLE = 2**31

# Measured on an H100 and an H200.
_CACHE_BYTES_PER_NS = 78  # for each compute unit
_MISSING_ROW_NS = 2.7  # the accelerator is slow to fill rows that lie past a factor's end
_REPACK_NS = 6000
_REPACKED_PER_NS = 500

_TAKES = {"wgmma": wgmma.takes, "streamed": streamed.takes}


class Tile(NamedTuple):
    kernel: str
    weights: str  # "narrow" if it is meant for weights that it dequantises, and else "wide"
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

    def strategy(self, term_bytes: int) -> Strategy:
        depth = self.panel_bytes // term_bytes
        return Strategy(
            unroll_m=self.unroll_m,
            unroll_n=self.unroll_n,
            unroll_k=depth,
            subgroup_size=32,
            wg_m=self.wg_m,
            wg_n=self.wg_n,
            block_m=_WHOLE,
            block_n=2**15 * self.unroll_n * self.wg_n,
            fixed_wg=True,
            slm_a=True,
            slm_b=True,
            slm_buffers=self.buffers,
            slm_unroll_k=depth,
        )


@cache
def tensor_tiles() -> tuple[Tile, ...]:
    text = (Path(__file__).parent / "data/tensor_tiles.csv").read_text(encoding="utf-8")
    rows = list(csv.reader(text.splitlines()))[1:]
    return tuple(Tile(row[0], row[1], *map(int, row[2:])) for row in rows)


def own_tiles(plan: Plan, target: Device) -> list[Strategy]:
    """The strategies for the plan, the best first. There are none for one plain chain, since the
    model ranks the device's catalogue for that."""
    if is_one_plain_chain(plan):
        return []
    cuts = None if plan.problem.has_runtime_dims else native_cuts(plan, target.unit)
    units = target.eu_count // target.architecture.eus_per_subslice
    return (ranked_tensor_tiles(plan, cuts, units) if cuts else []) or [_cells(target)]


def best_tensor_tiles(
    plan: Plan, cuts: Cuts, units: int, kernels: Sequence[str]
) -> Strategy | None:
    return next(iter(ranked_tensor_tiles(plan, cuts, units, kernels)), None)


def ranked_tensor_tiles(
    plan: Plan, cuts: Cuts, units: int, kernels: Sequence[str] = ("wgmma", "streamed")
) -> list[Strategy]:
    size, narrow = holder_of(plan, "src").itemsize, streamed.has_narrow_weights(plan)
    tiles = [
        tile
        for tile in tensor_tiles()
        if tile.kernel in kernels
        and (narrow or tile.weights == "wide")
        and _TAKES[tile.kernel](plan, tile.strategy(size), cuts)
    ]
    tiles.sort(key=lambda tile: _nanoseconds(plan, cuts, units, tile))
    return [tile.strategy(size) for tile in tiles]


def work_of(plan: Plan, cuts: Cuts, tile: Tile) -> tuple[int, float]:
    """How many tiles there are, counting each part of k, and the runs of 128 bytes of k in each."""
    gemm, size = plan.gemm, holder_of(plan, "src").itemsize
    parts = cuts.count_parts(gemm.k)
    across = ceil_div(gemm.m, tile.unroll_m * tile.wg_m)
    down = ceil_div(gemm.n, tile.unroll_n * tile.wg_n)
    return across * down * gemm.batch * parts, gemm.k * size / parts / 128


def _nanoseconds(plan: Plan, cuts: Cuts, units: int, tile: Tile) -> float:
    """Only the order of these matters."""
    gemm, size = plan.gemm, holder_of(plan, "src").itemsize
    tiles, panels = work_of(plan, cuts, tile)
    rounds = ceil_div(tiles, units)
    time = rounds * (tile.tile_ns + tile.panel_ns * panels)
    if tile.kernel == "wgmma":
        # With every compute unit at work, the cache may be what limits them.
        rows, busy = tile.unroll_m + min(gemm.n, 16 * tile.wg_n), min(1, tiles / units)
        time = max(time, rounds * panels * busy * 128 * rows / _CACHE_BYTES_PER_NS)
        missing = -gemm.n % (16 * tile.wg_n) if gemm.n > 64 or tile.wg_n > 4 else 0
        time = max(time, _MISSING_ROW_NS * (missing + -gemm.m % tile.unroll_m) * panels)
    boxes_fit = tile.kernel == "wgmma" and size == 2 and tile.unroll_m % 64 == 0
    as_stored = gemm.a_type.bits == 8 * size and (gemm.transa or boxes_fit)
    if tile.weights == "wide" and not as_stored:
        time += _REPACK_NS + gemm.m * gemm.k / _REPACKED_PER_NS
    return time


def _cells(target: Device) -> Strategy:
    """For `ordered.cl`. On a GPU each of 32 lanes has a cell of 4 x 4 outputs, and the lanes make
    whole sub-groups of either size that DPAS takes."""
    is_gpu = target.hw_threads > target.eu_count
    return Strategy(
        unroll_m=32 if is_gpu else 16,
        unroll_n=16,
        subgroup_size=32 if is_gpu else 1,
        wg_m=2,
        wg_n=2,
        block_m=_WHOLE,
        block_n=2**19,
        fixed_wg=True,
    )
