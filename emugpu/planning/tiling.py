"""Giving a plan its launches, other tiles, or a split-K."""

from __future__ import annotations

import math
from dataclasses import replace

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy, split_k_fields
from emugpu.errors import Unsupported
from emugpu.planning.overrides import Overrides, SplitK
from emugpu.plans.launches import TiledLaunches, WorkSizes
from emugpu.plans.limits import exceeded_limit
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Level
from emugpu.problem.problem import beta_of

MAX_SPLIT = 2**16


def with_launches(plan: Plan, enqueued: WorkSizes | None = None) -> Plan:
    """The plan with the launches that its tiled strategy needs. Run-time dims give none."""
    if plan.problem.has_runtime_dims:
        return plan
    block_k = plan.arithmetic.block_k
    strategy = replace(plan.strategy, block_k=block_k)
    launches = TiledLaunches(plan.gemm, strategy, block_k, beta_of(plan.problem), enqueued)
    return replace(plan, strategy=strategy, launches=launches)


def with_tiles(plan: Plan, strategy: Strategy, target: Device, why: str) -> Plan:
    """The same bits from `strategy`'s tiles on `target`. Its k block and split-K are ignored."""
    if strategy.kind != "tiled":
        raise Unsupported(f"a strategy of kind {strategy.kind!r} is only for a reference kernel")
    if limit := exceeded_limit(strategy, target, plan.arithmetic.dot):
        raise Unsupported(limit)
    strategy = replace(strategy, **split_k_fields(plan.strategy))
    return with_launches(replace(plan, target=target, strategy=strategy, why=why, kernel=None))


def with_overrides(plan: Plan, overrides: Overrides) -> Plan:
    """The plan with the split-K and the tiles that the user asked for.

    A reference kernel's strategy follows from the problem, so forcing one of its kind does nothing.
    """
    if plan.problem.has_runtime_dims:
        plan = replace(plan, launches=())
    plan, tiles = with_split_k(plan, overrides.split_k), overrides.tiles
    if tiles is None or "tiled" != tiles.kind == plan.strategy.kind:
        return plan
    return with_tiles(plan, tiles, plan.device, "forced")


def with_split_k(plan: Plan, split_k: SplitK | None) -> Plan:
    """The plan with each k block split among work-groups.

    The plan must have no split-K yet. Its other levels, such as scale groups, nest inside this one.
    """
    if split_k is None:
        return plan
    (parts, chunk), reduction = split_k, plan.arithmetic.reduction
    if parts > MAX_SPLIT:
        raise Unsupported(f"split_k is {parts:,}; expected at most {MAX_SPLIT:,} parts")
    if parts > 1:
        dot = plan.arithmetic.dot
        group = _scale_group(reduction.levels) if dot.scales is None else dot.terms
        if chunk is not None and chunk % group:
            raise Unsupported(
                f"split_chunk is {chunk}, which would cut the groups of a scale; "
                f"use a multiple of {group}"
            )
        level = Level(parts=parts, chunk=chunk, multiple=group, among="groups")
        reduction = replace(reduction, levels=(level, *reduction.levels))
    split = "global" if parts > 1 else "none"
    strategy = replace(plan.strategy, split_k=parts, split_chunk=chunk, split=split)
    plan = replace(
        plan, arithmetic=replace(plan.arithmetic, reduction=reduction), strategy=strategy
    )
    return with_launches(plan) if strategy.kind == "tiled" else plan


def _scale_group(levels: tuple[Level, ...]) -> int:
    """How many consecutive k indices must stay in one partition because they share a scale."""
    if any(level.scales and level.cuts for level in levels):
        raise Unsupported("k cannot be split where its groups are uneven; drop split_k")
    return math.lcm(*(level.chunk or 1 for level in levels if level.scales))
