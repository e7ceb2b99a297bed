"""Giving a plan other tiles while it keeps its arithmetic, or another split of k."""

from __future__ import annotations

import math
from dataclasses import replace

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy, order_fields, sets_tiles
from emugpu.errors import Unsupported
from emugpu.plans.launches import TiledLaunches
from emugpu.plans.limits import exceeded_limit
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Level
from emugpu.problem.problem import beta_of

MAX_SPLIT = 2**16


def with_tiles(plan: Plan, strategy: Strategy, target: Device, why: str) -> Plan:
    """The same bits from `strategy`'s tiles on `target`. What it says of k is not used."""
    if strategy.kind != "tiled":
        raise Unsupported(f"the kind of kernel {strategy.kind!r} is another implementation's own")
    if limit := exceeded_limit(strategy, target, plan.arithmetic.dot):
        raise Unsupported(limit)
    strategy = replace(strategy, **order_fields(plan.strategy))
    return launched(replace(plan, target=target, strategy=strategy, why=why))


def launched(plan: Plan) -> Plan:
    """The plan with the launches of its tiled strategy; with none while dims are run-time."""
    if plan.problem.has_runtime_dims:
        return plan
    block_k = plan.arithmetic.block_k
    strategy = replace(plan.strategy, block_k=block_k)
    launches = TiledLaunches(plan.gemm, strategy, block_k, beta_of(plan.problem))
    return replace(plan, strategy=strategy, launches=launches)


def with_forced_tiles(plan: Plan, forced: Strategy | None) -> Plan:
    """The plan with the split and the tiles that `forced` asks for.

    A reference kernel's own kind of strategy follows from the problem, so it is not forced.
    """
    if plan.problem.has_runtime_dims:
        plan = replace(plan, launches=())
    plan = with_split(plan, forced)
    if forced is None or not sets_tiles(forced) or "tiled" != forced.kind == plan.strategy.kind:
        return plan
    return with_tiles(plan, forced, plan.device, "forced")


def with_split(plan: Plan, forced: Strategy | None) -> Plan:
    """The plan with each k block cut into the parts that `forced` asks for, if any.

    The planner has left out any split of its own. Levels that remain cut each part again.
    """
    if forced is None or forced.split_k is None:
        return plan
    parts, chunk, reduction = forced.split_k, forced.split_chunk, plan.arithmetic.reduction
    if parts > MAX_SPLIT:
        raise Unsupported(f"split_k is {parts:,}; expected at most {MAX_SPLIT:,} parts")
    if parts > 1:
        dot = plan.arithmetic.dot
        group = _scaled_run(reduction.levels) if dot.scales is None else dot.terms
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
    return launched(plan) if strategy.kind == "tiled" else plan


def _scaled_run(levels: tuple[Level, ...]) -> int:
    """The terms that must stay together because they share a scale."""
    if any(level.scales and level.cuts for level in levels):
        raise Unsupported("k cannot be split where its groups are uneven; drop split_k")
    return math.lcm(*(level.chunk or 1 for level in levels if level.scales))
