"""What checked mode counts, in closed form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import fields

from emugpu.devices.strategy import stage_depth, uses_slm
from emugpu.plans.counts import Counts
from emugpu.plans.geometry import along_m_and_n, group_grid, groups_per_wave, threads_per_group
from emugpu.plans.launches import Launch, ceil_div, round_up
from emugpu.plans.plan import Plan

_NAMES = [field.name for field in fields(Counts)]


def total_counts(kinds: Sequence[tuple[Counts, int]]) -> Counts:
    """The sum over each kind of launch, times how many there are."""
    return Counts(*(sum(getattr(each, name) * times for each, times in kinds) for name in _NAMES))


def count_launch(plan: Plan, launch: Launch) -> Counts:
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
    a_bytes, b_bytes = m * k * batch * gemm.a_type.itemsize, n * k * batch * gemm.b_type.itemsize
    c_bytes = m * n * batch * gemm.c_type.itemsize
    staged = strategy.slm_a * a_bytes * groups_n + strategy.slm_b * b_bytes * groups_m
    shared = strategy.slm_a * a_bytes * tiles_n + strategy.slm_b * b_bytes * tiles_m
    direct = a_bytes * tiles_n + b_bytes * tiles_m - shared
    steps = plan.arithmetic.steps_of_block(launch.start_k == 0, launch.last_k_block)
    panels = ceil_div(k, round_up(stage_depth(strategy), plan.arithmetic.dot.terms))
    return Counts(
        launches=1,
        work_groups=groups,
        threads=threads,
        idle_threads=threads - busy,
        partial_tiles=tiles - (m // strategy.unroll_m) * (n // strategy.unroll_n) * batch,
        waves=ceil_div(groups, groups_per_wave(plan.target.hw_threads, strategy, launch)),
        barriers=uses_slm(strategy) * groups * panels * (1 if strategy.slm_buffers > 1 else 2),
        multiply_adds=m * n * k * batch,
        bytes_read=staged + direct + c_bytes * any(step.operand == "dst" for step in steps),
        bytes_written=c_bytes,
        slm_bytes_read=shared,
        slm_bytes_written=staged,
    )
