"""What checked mode counts, in closed form."""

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
    """The sum over each kind of launch, times how many there are."""
    return Counts(*(sum(getattr(each, name) * times for each, times in kinds) for name in _NAMES))


def count_with_parts(plan: Plan, launch: Launch) -> Counts:
    """With the work-groups and threads that share k. Stream-k's cut tiles count as whole."""
    whole, terms = count_launch(plan, launch), launch.size_k
    sharers = {"groups": 1, "threads": 1}
    for level in plan.arithmetic.reduction.levels:
        chunk = level.chunk or round_up(max(ceil_div(terms, level.parts or 1), 1), level.multiple)
        chunks = ceil_div(terms, chunk)
        parts = min(level.parts or max(chunks, 1), chunks + 1)  # one stands for all that are empty
        if level.among in sharers:
            sharers[level.among] = parts
        terms = min(terms, ceil_div(chunks, parts) * chunk)
    parts, layers = sharers.values()
    if parts == layers == 1:
        return whole
    sums = 4 * launch.size_m * launch.size_n * plan.gemm.batch * parts
    groups, through_slm = whole.work_groups * parts, sums * layers * (layers > 1)
    per_wave = max(1, plan.target.hw_threads // (threads_per_group(plan.strategy, launch) * layers))
    return replace(
        whole,
        work_groups=groups,
        threads=whole.threads * parts * layers,
        idle_threads=whole.idle_threads * parts * layers,
        partial_tiles=whole.partial_tiles * parts * layers,
        waves=ceil_div(groups, per_wave),
        barriers=whole.barriers + groups * (layers > 1),
        bytes_written=whole.bytes_written + sums * (parts > 1),
        slm_bytes_read=whole.slm_bytes_read + through_slm,
        slm_bytes_written=whole.slm_bytes_written + through_slm,
    )


def count_launch(plan: Plan, launch: Launch) -> Counts:
    """As if each tile had one thread."""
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
    staged = strategy.slm_a * a_bytes * groups_n + strategy.slm_b * b_bytes * groups_m
    shared = strategy.slm_a * a_bytes * tiles_n + strategy.slm_b * b_bytes * tiles_m
    direct = a_bytes * tiles_n + b_bytes * tiles_m - shared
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
        bytes_read=staged + direct + c_bytes * any(step.operand == "dst" for step in steps),
        bytes_written=c_bytes,
        slm_bytes_read=shared,
        slm_bytes_written=staged,
    )
