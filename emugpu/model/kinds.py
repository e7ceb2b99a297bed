"""Grouping a plan's launches into kinds that take the same time."""

from __future__ import annotations

from itertools import product

from emugpu.plans.launches import Launch, TiledLaunches
from emugpu.plans.plan import Plan


def launch_kinds(plan: Plan) -> list[tuple[Launch, int]]:
    """One launch of each kind, and how many there are. Only first and last blocks can differ."""
    launches = plan.launches
    if not isinstance(launches, TiledLaunches):
        return [(launch, 1) for launch in launches]
    along_k, along_m, along_n = launches.counts
    if not along_k * along_m * along_n * plan.gemm.batch:
        return []
    gemm, steps = plan.gemm, plan.arithmetic.steps
    ends_otherwise = gemm.k % max(1, launches.block_k) or any(x.blocks == "last" for x in steps)
    blocks_k = [(0, 1), *_blocks(1, along_k, bool(ends_otherwise))]
    blocks_m = _blocks(0, along_m, gemm.m % launches.block_m > 0)
    blocks_n = _blocks(0, along_n, gemm.n % launches.block_n > 0)
    return [
        (launches.at(h, i, j), count_k * count_m * count_n)
        for (h, count_k), (i, count_m), (j, count_n) in product(blocks_k, blocks_m, blocks_n)
    ]


def _blocks(first: int, end: int, last_differs: bool) -> list[tuple[int, int]]:
    """For the blocks from `first` to `end`: one index of each kind, and how many there are."""
    alike = end - first - last_differs
    kinds = [(first, alike), (end - 1, int(last_differs and end > first))]
    return [(index, count) for index, count in kinds if count > 0]
