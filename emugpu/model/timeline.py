"""When and on which subslice each work-group runs, according to the model."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, TypeVar

from emugpu.devices.device import Device
from emugpu.errors import Unsupported
from emugpu.model.timing import launch_seconds, least_seconds, packing_seconds, wave_seconds
from emugpu.model.work import CallWork, LaunchWork, work_of
from emugpu.plans.geometry import group_grid
from emugpu.plans.launches import Range3, ceil_div

MAX_GROUPS = 250_000


class GroupSpan(NamedTuple):
    group: Range3
    subslice: int
    slot: int  # its place among the work-groups that the subslice runs at once
    wave: int
    start: float
    seconds: float


class LaunchSpan(NamedTuple):
    work: LaunchWork
    start: float
    seconds: float
    groups: list[GroupSpan]


Span = TypeVar("Span", GroupSpan, LaunchSpan)


def timeline(call: CallWork, launches: int | None = None) -> list[LaunchSpan]:
    """The spans of the first `launches` launches, or of all. Any packing precedes the first."""
    plan, device, constants = call.plan, call.plan.target, call.plan.target.constants
    total = sum(times for _, times in call.kinds)
    shown = total if launches is None else launches
    groups = sum(work.occupancy.groups * times for work, times in call.kinds)
    if (groups := groups * shown // max(1, total)) > MAX_GROUPS:
        raise Unsupported(f"there are {groups:,} work-groups to show, and {MAX_GROUPS:,} fit")
    spans = []
    modelled = sum(times * launch_seconds(work, device) for work, times in call.kinds)
    slowdown = max(1.0, least_seconds(call, device) / modelled) if modelled else 1.0
    now = (constants.launch_us + max(0, call.launches - total) * constants.launch_gap_us) * 1e-6
    if call.kinds:
        now += call.kinds[0][0].kernel.startup_cycles / (device.clock_mhz * 1e6)
    now += packing_seconds(call, device)
    for launch in plan.launches[:shown]:
        work = work_of(plan, launch, call.kinds[0][0].kernel, call.footprint)
        seconds, in_time = slowdown * launch_seconds(work, device), _group_spans(work, device)
        shifted = (_scaled(each, slowdown, now) for each in in_time)
        groups_at = [_scaled(each, call.correction) for each in shifted]
        spans.append(_scaled(LaunchSpan(work, now, seconds, groups_at), call.correction))
        now += seconds + constants.launch_gap_us * 1e-6
    return spans


def _scaled(span: Span, factor: float, delay: float = 0) -> Span:
    return span._replace(start=delay + span.start * factor, seconds=span.seconds * factor)


def _group_spans(work: LaunchWork, device: Device) -> Iterator[GroupSpan]:
    occupancy = work.occupancy
    along_0, along_1, _ = group_grid(work.launch)
    seconds_of = cache(lambda groups: wave_seconds(work, device, groups))
    for number in range(occupancy.groups):
        turn, subslice = divmod(number, occupancy.subslices)
        wave, slot = divmod(turn, occupancy.resident)
        dealt = ceil_div(occupancy.groups - subslice, occupancy.subslices)
        together = min(occupancy.resident, dealt - wave * occupancy.resident)
        group = number % along_0, number // along_0 % along_1, number // (along_0 * along_1)
        begin = wave * seconds_of(occupancy.resident)
        yield GroupSpan(group, subslice, slot, wave, begin, seconds_of(together))
