"""Giving a plan other tiles while it keeps its arithmetic."""

from __future__ import annotations

from dataclasses import replace

from emugpu.devices.device import Device
from emugpu.devices.strategy import TILED_ORDERS, Strategy
from emugpu.errors import Unsupported
from emugpu.plans.launches import TiledLaunches
from emugpu.plans.limits import exceeded_limit
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Level
from emugpu.problem.problem import beta_of


def with_tiles(plan: Plan, strategy: Strategy, target: Device, why: str) -> Plan:
    """The same bits from `strategy`'s tiles on `target`. The strategy's own `block_k` is unused."""
    if strategy.loop_order not in TILED_ORDERS:
        raise Unsupported(f"loop_order {strategy.loop_order!r} is another implementation's own")
    if limit := exceeded_limit(strategy, target, plan.arithmetic.accumulator):
        raise Unsupported(limit)
    if plan.problem.has_runtime_dims:
        return replace(plan, target=target, strategy=strategy, why=why)
    block_k = plan.arithmetic.block_k
    strategy = replace(strategy, block_k=block_k)
    launches = TiledLaunches(plan.gemm, strategy, block_k, beta_of(plan.problem))
    return replace(plan, target=target, strategy=strategy, launches=launches, why=why)


def with_forced_tiles(plan: Plan, forced: Strategy | None) -> Plan:
    """Finish a reference plan. Its own kind of strategy follows from the problem."""
    if plan.problem.has_runtime_dims:
        plan = replace(plan, launches=())
    plan = with_split(plan, forced)
    if forced is None or forced.loop_order == plan.strategy.loop_order:
        return plan
    return with_tiles(plan, forced, plan.device, "forced")


def with_split(plan: Plan, forced: Strategy | None) -> Plan:
    """The plan with each k block cut into the parts that `forced` asks for, if any."""
    if forced is None or forced.split_k == 1:
        return plan
    reduction = plan.arithmetic.reduction
    level = Level(parts=forced.split_k, chunk=forced.split_chunk, among="groups")
    reduction = replace(reduction, levels=(level, *reduction.levels))
    return replace(plan, arithmetic=replace(plan.arithmetic, reduction=reduction))
