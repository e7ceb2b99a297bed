"""Which family of kernels carries out a plan on a device, and on which tiles."""

from __future__ import annotations

from emugpu.backends.opencl import chained, ordered
from emugpu.backends.opencl.binding import Placements
from emugpu.backends.opencl.choice import is_one_plain_chain
from emugpu.backends.opencl.dialect import Dialect
from emugpu.backends.opencl.schedule import Schedule
from emugpu.backends.opencl.source import Source
from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.plans.plan import Plan

_WHOLE = 2**30


def schedule_of(plan: Plan, dialect: Dialect, placements: Placements) -> Schedule:
    family = chained if is_one_plain_chain(plan) else ordered
    return family.schedule(plan, dialect, placements)  # type: ignore[no-any-return]


def program_source(plan: Plan, dialect: Dialect, placements: Placements) -> Source:
    return schedule_of(plan, dialect, placements).source


def own_tiles(plan: Plan, target: Device) -> Strategy | None:
    """The tiles for a plan that is not one plain chain. None if it is: the model ranks those."""
    if is_one_plain_chain(plan):
        return None
    lanes = target.architecture.subgroup_size if target.hw_threads > target.eu_count else 1
    unroll_m = 32 if lanes == 32 else 16
    unroll_n = max(16, 16 * lanes // unroll_m)
    return Strategy(
        unroll_m=unroll_m,
        unroll_n=unroll_n,
        subgroup_size=lanes,
        wg_m=2,
        wg_n=2,
        block_m=_WHOLE,
        block_n=2**15 * unroll_n,
        fixed_wg=True,
    )
