"""Building the schedule of whichever kernel a plan names."""

from __future__ import annotations

from dataclasses import replace

from emugpu.backends.opencl import ordered, sequential, streamed, wgmma
from emugpu.backends.opencl.binding import Placements
from emugpu.backends.opencl.schedule import Schedule
from emugpu.backends.opencl.tensor_cores import tensor_schedule
from emugpu.devices.dialect import Dialect
from emugpu.plans.plan import Plan


def schedule_of(plan: Plan, dialect: Dialect, placements: Placements) -> Schedule:
    kernel = plan.kernel
    assert kernel is not None, "the plan was not made for OpenCL"
    if kernel.fallback is not None and not dialect.takes_patches:
        strategy, kernel = kernel.fallback
        plan = replace(plan, strategy=strategy, kernel=kernel)
    if kernel.name == "ordered":
        return ordered.schedule(plan, dialect, placements)
    if kernel.reduction is None:
        return sequential.schedule(plan, dialect, placements, kernel.name)
    configure = wgmma.configure if kernel.name == "wgmma" else streamed.configure
    config = configure(plan, dialect, placements, kernel.reduction)
    return tensor_schedule(plan, dialect, placements, config)
