"""The tiles that a prediction is for."""

from __future__ import annotations

from emugpu.api.ranking import best_tiles
from emugpu.devices.device import Device
from emugpu.planners.retarget import keeps_own_launches
from emugpu.planners.strategy_names import with_named_tiles
from emugpu.plans.plan import Plan


def as_run_on(plan: Plan, target: Device, strategy: str | None = None) -> Plan:
    """The named tiles, or those that the OpenCL back end would run on `target`."""
    if strategy:
        return with_named_tiles(plan, strategy, target)
    if target == plan.device and keeps_own_launches(plan, target):
        return plan
    return best_tiles(plan, target)
