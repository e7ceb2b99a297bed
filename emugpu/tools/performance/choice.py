"""The tiles that a prediction is for."""

from __future__ import annotations

from emugpu.api.ranking import best_tiles, retarget
from emugpu.backends.opencl import own_tiles
from emugpu.devices.architecture import ONEDNN_2
from emugpu.devices.device import Device
from emugpu.planning.retarget import keeps_own_launches
from emugpu.planning.strategy_names import with_named_tiles
from emugpu.plans.plan import Plan


def as_run_on(plan: Plan, target: Device, strategy: str | None = None) -> Plan:
    """The named tiles, or those that the OpenCL back end would run on `target`."""
    if strategy:
        return with_named_tiles(plan, strategy, target)
    if target.library != ONEDNN_2:
        return plan if target == plan.device else retarget(plan, target)
    if target == plan.device and keeps_own_launches(plan, target):
        return plan
    return best_tiles(plan, target) if own_tiles(plan, target) is None else retarget(plan, target)
