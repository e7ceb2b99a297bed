"""Keeping a plan's arithmetic while it takes the tiles that are fastest on some GPU."""

from __future__ import annotations

from emugpu.devices.device import Device
from emugpu.errors import Unsupported
from emugpu.planning.libraries import library_of
from emugpu.planning.opencl.tiles import opencl_tiles
from emugpu.planning.prediction import predict_seconds
from emugpu.planning.stock_tiles import legal_strategies
from emugpu.planning.strategy_names import with_named_tiles
from emugpu.planning.tiling import with_tiles
from emugpu.plans.plan import Plan


def retarget(plan: Plan, target: Device) -> Plan:
    """The plan with the tiles that the OpenCL back end runs on hardware like `target`."""
    if keeps_own_launches(plan, target):
        return plan
    if strategies := opencl_tiles(plan, target):
        why = f"emugpu's own tiles for this arithmetic on {target.name}"
        return with_tiles(plan, strategies[0], target, why)
    # If the plan's device is of the same kind, prefer it: the user may have calibrated it.
    alike = (plan.device.arch, plan.device.library) == (target.arch, target.library)
    return best_tiles(plan, plan.device if alike else target)


def as_run_on(plan: Plan, target: Device, strategy: str | None = None) -> Plan:
    """The plan whose time is predicted for `target`. `strategy` names tiles to use there."""
    if strategy:
        return with_named_tiles(plan, strategy, target)
    if target == plan.device and not library_of(target).has_stand_in_kernels:
        return plan
    return retarget(plan, target)


def with_stand_in_tiles(plan: Plan) -> Plan:
    """The plan with emugpu's own tiles, if its library has no kernels for its GPU."""
    stands_in = library_of(plan.device).has_stand_in_kernels and plan.impl != "probed"
    if stands_in and not keeps_own_launches(plan, plan.device):
        return best_tiles(plan, plan.device)
    return plan


def keeps_own_launches(plan: Plan, target: Device) -> bool:
    """Forced tiles are never replaced, nor are oneDNN 2.3's on a GPU that it has kernels for."""
    return plan.forced or (
        plan.device.architecture.native_nocopy and target.architecture.native_nocopy
    )


def ranked_tiles(plan: Plan, target: Device) -> list[Plan]:
    """The plan on each strategy that `target` can run, sorted by predicted time."""
    strategies = legal_strategies(plan, target)
    if not strategies:
        raise Unsupported(f"{target.name} has no strategy for {plan.problem}")
    why = f"the time model predicts it to be the fastest of {len(strategies)} on {target.name}"
    plans = [with_tiles(plan, strategy, target, why) for strategy in strategies]
    return plans if plan.problem.has_runtime_dims else sorted(plans, key=predict_seconds)


def best_tiles(plan: Plan, target: Device) -> Plan:
    return ranked_tiles(plan, target)[0]
