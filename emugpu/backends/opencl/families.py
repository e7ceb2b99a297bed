"""Which family of kernels carries out a plan on a device."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from emugpu.backends.opencl import chained, dpas, ordered, streamed, wgmma
from emugpu.backends.opencl.binding import Placements
from emugpu.backends.opencl.choice import ChainKernel, is_one_plain_chain, kernel_of
from emugpu.backends.opencl.dialect import Dialect
from emugpu.backends.opencl.schedule import Schedule
from emugpu.backends.opencl.source import Source
from emugpu.backends.opencl.tensor import native_cuts, tensor_schedule
from emugpu.backends.opencl.tiles import best_tensor_tiles
from emugpu.plans.plan import Plan


def kernel_on(
    plan: Plan, dialect: Dialect
) -> ChainKernel | Literal["ordered", "wgmma", "streamed"]:
    """The name of the file in `kernels/` that has the plan's `gemm`."""
    if dpas.takes(plan, dialect):
        return "ordered"
    if is_one_plain_chain(plan):
        return kernel_of(plan)
    cuts = native_cuts(plan, dialect.unit)
    if cuts and dialect.takes_patches and wgmma.takes(plan, plan.strategy, cuts):
        return "wgmma"
    return "streamed" if cuts and streamed.takes(plan, plan.strategy, cuts) else "ordered"


def schedule_of(plan: Plan, dialect: Dialect, placements: Placements) -> Schedule:
    cuts = native_cuts(plan, dialect.unit)
    if cuts and not dialect.takes_patches and wgmma.takes(plan, plan.strategy, cuts):
        stand_in = best_tensor_tiles(plan, cuts, dialect.compute_units, kernels=("streamed",))
        plan = replace(plan, strategy=stand_in or plan.strategy)
    kernel = kernel_on(plan, dialect)
    if kernel == "ordered":
        return ordered.schedule(plan, dialect, placements)
    if cuts is None:
        return chained.schedule(plan, dialect, placements)
    if kernel == "wgmma":
        shape = wgmma.shape_of(plan, dialect, placements, cuts)
    else:
        shape = streamed.shape_of(plan, dialect, placements, cuts)
    return tensor_schedule(plan, dialect, placements, shape)


def program_source(plan: Plan, dialect: Dialect, placements: Placements) -> Source:
    return schedule_of(plan, dialect, placements).source
