"""The architectures whose machine code the virtual GPU runs."""

from __future__ import annotations

from dataclasses import dataclass

from emugpu.devices.device import Device
from emugpu.errors import Unsupported


@dataclass(frozen=True)
class Generation:
    arch: str  # as in `Device.arch`
    title: str
    number: int  # its `xe_architecture` in native/image.h
    register_bytes: int
    core_family: int  # what a zebin's compatibility note calls it
    compaction: str  # the architecture whose tables expand its compacted instructions


GENERATIONS = {
    each.arch: each
    for each in (
        Generation("xe_hpg", "Xe-HPG", 0, 32, 0xC07, "xe_hpg"),
        Generation("xe_hpc", "Xe-HPC", 1, 64, 0xC08, "xe_hpc"),
        Generation("xe2", "Xe2", 2, 64, 0xC09, "xe2"),
        Generation("xe3", "Xe3", 3, 64, 0x1E00, "xe2"),
    )
}


def require_virtual(device: Device) -> Generation:
    """The device's generation. Raises Unsupported if the virtual GPU cannot be this device."""
    if device.arch not in GENERATIONS:
        *others, last = (each.title for each in GENERATIONS.values())
        raise Unsupported(
            f"{device.name} has the architecture {device.arch}, and the virtual GPU runs only "
            f"Intel's {', '.join(others)} and {last}; try arc-b580"
        )
    return GENERATIONS[device.arch]
