"""Occupancy: how many of a launch's work-groups run at once on each subslice."""

from __future__ import annotations

import math
from typing import NamedTuple

from emugpu.devices.architecture import architectures
from emugpu.devices.device import Device
from emugpu.model.profile import KernelProfile
from emugpu.plans.launches import ceil_div


class Occupancy(NamedTuple):
    """A work-group runs on one subslice, and work-groups are distributed evenly."""

    groups: int
    subslices: int
    eus: float  # per subslice
    resident: int  # the work-groups that a subslice runs at once
    bound_by: str  # the resource that limits `resident`

    def waves(self) -> list[tuple[int, int]]:
        """The busiest subslice's waves: the work-groups in a wave, and the number of such waves."""
        full, rest = divmod(ceil_div(self.groups, self.subslices), self.resident)
        return [each for each in ((self.resident, full), (rest, 1)) if all(each)]


def subslices_of(device: Device) -> int:
    return ceil_div(device.eu_count, architectures()[device.arch].eus_per_subslice)


def occupancy_of(
    device: Device, kernel: KernelProfile, groups: int, group_threads: int
) -> Occupancy:
    arch = architectures()[device.arch]
    subslices = subslices_of(device)
    eus = device.eu_count / subslices
    room = {
        "hardware threads": device.hw_threads / subslices / group_threads,
        "registers": arch.register_file_bytes // kernel.register_bytes * eus / group_threads,
        "local memory": arch.slm_bytes_per_subslice
        / max(1, kernel.slm_bytes + arch.reserved_slm_bytes),
        "work-group slots": arch.groups_per_subslice,
    }
    bound_by = min(room, key=room.__getitem__)
    return Occupancy(groups, subslices, eus, max(1, math.floor(room[bound_by])), bound_by)
