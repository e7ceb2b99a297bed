"""When and where each work-group runs, as the model has it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from emugpu.devices.device import Device
from emugpu.errors import Unsupported
from emugpu.model.counts import count_plan
from emugpu.model.timing import launch_seconds, overhead_seconds, round_seconds
from emugpu.model.work import Work, work_of
from emugpu.planning.geometry import group_grid
from emugpu.planning.launches import Range3, ceil_div
from emugpu.planning.plan import Plan

MAX_GROUPS = 250_000


class GroupSpan(NamedTuple):
    group: Range3
    subslice: int
    slot: int  # among the groups that the subslice holds at once
    round: int
    start: float
    seconds: float


class LaunchSpan(NamedTuple):
    work: Work
    start: float
    seconds: float
    groups: list[GroupSpan]


def timeline(plan: Plan) -> list[LaunchSpan]:
    if (groups := count_plan(plan).work_groups) > MAX_GROUPS:
        raise Unsupported(f"the plan has {groups:,} work-groups; a trace holds {MAX_GROUPS:,}")
    spans, now = [], 0.0
    for launch in plan.launches:
        work = work_of(plan, launch)
        seconds = launch_seconds(work, plan.target)
        spans.append(LaunchSpan(work, now, seconds, list(group_spans(work, plan.target, now))))
        now += seconds
    return spans


def group_spans(work: Work, device: Device, start: float = 0) -> Iterator[GroupSpan]:
    placement = work.placement
    along_0, along_1, _ = group_grid(work.launch)
    start += overhead_seconds(work, device)
    seconds_of = cache(lambda groups: round_seconds(work, device, groups))
    for number in range(placement.groups):
        turn, subslice = divmod(number, placement.subslices)
        round_, slot = divmod(turn, placement.resident)
        dealt = ceil_div(placement.groups - subslice, placement.subslices)
        together = min(placement.resident, dealt - round_ * placement.resident)
        group = number % along_0, number // along_0 % along_1, number // (along_0 * along_1)
        begin = start + round_ * seconds_of(placement.resident)
        yield GroupSpan(group, subslice, slot, round_, begin, seconds_of(together))
