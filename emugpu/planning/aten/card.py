"""What PyTorch's launch rules need to know of an NVIDIA GPU."""

from __future__ import annotations

from typing import NamedTuple

from emugpu.devices.device import Device
from emugpu.plans.evidence import Evidence

_MEASURED_ON = ("hopper", 132)  # the matrix unit and the multiprocessors of an H100 or H200
_OTHER_CARD = "PyTorch's kernels were measured on an H100; this GPU is assumed to follow its rules"


class Card(NamedTuple):
    """`evidence` is how well a rule that was measured on an H100 is known to hold here."""

    device: Device
    multiprocessors: int
    threads_per_multiprocessor: int
    evidence: Evidence


def card_of(device: Device) -> Card:
    architecture, multiprocessors = device.architecture, device.subslices
    warps = architecture.threads_per_eu * architecture.eus_per_subslice
    is_measured = (device.unit, multiprocessors) == _MEASURED_ON
    evidence = Evidence("measured") if is_measured else Evidence("assumed", (_OTHER_CARD,))
    return Card(device, multiprocessors, warps * architecture.subgroup_size, evidence)
