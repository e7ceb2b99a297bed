"""Choosing tiles by the model's time."""

from __future__ import annotations

from emugpu.backends.opencl import own_tiles
from emugpu.devices.device import Device
from emugpu.errors import Unsupported
from emugpu.model import predict_seconds
from emugpu.planning.retarget import keeps_own_launches, legal_strategies
from emugpu.plans.plan import Plan
from emugpu.plans.tiling import with_tiles


def retarget(plan: Plan, target: Device) -> Plan:
    """The plan that runs on hardware like `target`: the same arithmetic, on suitable tiles."""
    if keeps_own_launches(plan, target):
        return plan
    if strategies := own_tiles(plan, target):
        return with_tiles(
            plan, strategies[0], target, f"emugpu's own for this arithmetic on {target.name}"
        )
    # A device of the hardware's own kind may be calibrated for it, so it is the better guide.
    alike = (plan.device.arch, plan.device.library) == (target.arch, target.library)
    return best_tiles(plan, plan.device if alike else target)


def ranked_tiles(plan: Plan, target: Device) -> list[Plan]:
    """The plan's arithmetic on each strategy that `target` can run, the fastest first."""
    strategies = list(legal_strategies(plan, target))
    if not strategies:
        raise Unsupported(f"{target.name} has no strategy for {plan.problem}")
    why = f"the model's first choice out of {len(strategies)} for {target.name}"
    plans = [with_tiles(plan, strategy, target, why) for strategy in strategies]
    return plans if plan.problem.has_runtime_dims else sorted(plans, key=predict_seconds)


def best_tiles(plan: Plan, target: Device) -> Plan:
    return ranked_tiles(plan, target)[0]
