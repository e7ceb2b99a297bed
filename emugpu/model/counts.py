"""The counts that checked mode collects, computed in closed form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import fields, replace

from emugpu.devices.strategy import panel_depth, uses_slm
from emugpu.plans.counts import Counts
from emugpu.plans.geometry import along_m_and_n, group_grid, groups_per_wave, threads_per_group
from emugpu.plans.launches import Launch, ceil_div, round_up
from emugpu.plans.plan import Plan

_NAMES = [field.name for field in fields(Counts)]


def total_counts(kinds: Sequence[tuple[Counts, int]]) -> Counts:
    """The totals of several kinds of launch, each given with how many there are."""
    return Counts(*(sum(getattr(each, name) * times for each, times in kinds) for name in _NAMES))


def count_with_split_k(plan: Plan, launch: Launch) -> Counts:
    """A launch's counts with its split-K. Tiles that stream-K splits count as whole ones."""
    whole, size_k = count_launch(plan, launch), launch.size_k
    splits = {"groups": 1, "threads": 1}
    for level in plan.arithmetic.reduction.levels:
        chunk = level.chunk or round_up(max(ceil_div(size_k, level.parts or 1), 1), level.multiple)
        chunks = ceil_div(size_k, chunk)
        parts = min(level.parts or max(chunks, 1), chunks + 1)  # empty partitions count as one
        if level.among in splits:
            splits[level.among] = parts
        size_k = min(size_k, ceil_div(chunks, parts) * chunk)
    parts, threads_per_tile = splits.values()
    if parts == threads_per_tile == 1:
        return whole
    sums = 4 * launch.size_m * launch.size_n * plan.gemm.batch * parts
    groups, through_slm = (
        whole.work_groups * parts,
        sums * threads_per_tile * (threads_per_tile > 1),
    )
    per_wave = max(
        1, plan.target.hw_threads // (threads_per_group(plan.strategy, launch) * threads_per_tile)
    )
    return replace(
        whole,
        work_groups=groups,
        threads=whole.threads * parts * threads_per_tile,
        idle_threads=whole.idle_threads * parts * threads_per_tile,
        partial_tiles=whole.partial_tiles * parts * threads_per_tile,
        waves=ceil_div(groups, per_wave),
        barriers=whole.barriers + groups * (threads_per_tile > 1),
        bytes_written=whole.bytes_written + sums * (parts > 1),
        slm_bytes_read=whole.slm_bytes_read + through_slm,
        slm_bytes_written=whole.slm_bytes_written + through_slm,
    )


def count_launch(plan: Plan, launch: Launch) -> Counts:
    """A launch's counts as if it had no split-K."""
    gemm, strategy = plan.gemm, plan.strategy
    m, n, k, batch = launch.size_m, launch.size_n, launch.size_k, gemm.batch
    grid = group_grid(launch)
    groups = math.prod(grid)
    threads = groups * threads_per_group(strategy, launch)
    tiles_m, tiles_n = ceil_div(m, strategy.unroll_m), ceil_div(n, strategy.unroll_n)
    tiles = tiles_m * tiles_n * batch
    if strategy.kind == "tiled":
        busy = tiles
    elif strategy.kind == "strided":
        busy = min(threads, ceil_div(tiles, strategy.subgroup_size))
    else:
        busy = threads

    groups_m, groups_n = along_m_and_n(strategy, grid[0], grid[1])
    a_bytes, b_bytes = gemm.a_type.bytes_of(m * k * batch), gemm.b_type.bytes_of(n * k * batch)
    c_bytes = gemm.c_type.bytes_of(m * n * batch)
    into_slm = strategy.slm_a * a_bytes * groups_n + strategy.slm_b * b_bytes * groups_m
    from_slm = strategy.slm_a * a_bytes * tiles_n + strategy.slm_b * b_bytes * tiles_m
    direct = a_bytes * tiles_n + b_bytes * tiles_m - from_slm
    steps = plan.arithmetic.steps_of_block(launch.start_k == 0, launch.last_k_block)
    panels = ceil_div(k, round_up(panel_depth(strategy), plan.arithmetic.dot.terms))
    return Counts(
        launches=1,
        work_groups=groups,
        threads=threads,
        idle_threads=threads - busy,
        partial_tiles=tiles - (m // strategy.unroll_m) * (n // strategy.unroll_n) * batch,
        waves=ceil_div(groups, groups_per_wave(plan.target.hw_threads, strategy, launch)),
        barriers=uses_slm(strategy) * groups * panels * (1 if strategy.slm_buffers > 1 else 2),
        multiply_adds=m * n * k * batch,
        bytes_read=into_slm + direct + c_bytes * any(step.operand == "dst" for step in steps),
        bytes_written=c_bytes,
        slm_bytes_read=from_slm,
        slm_bytes_written=into_slm,
    )
