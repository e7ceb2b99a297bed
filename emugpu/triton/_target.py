"""What Triton compiles for, when it compiles for a device."""

from __future__ import annotations

from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from emugpu.devices.device import Device

RELEASE = tuple(map(int, triton.__version__.split(".")[:2]))

_STAND_IN = 89  # Triton has no back end for Intel's GPUs. This target takes every type.


def target_of(device: Device) -> Any:
    return GPUTarget("cuda", device.architecture.compute_capability or _STAND_IN, 32)


def shared_memory_limit(device: Device) -> int:
    """The most bytes that one program may use."""
    return device.architecture.slm_bytes_per_subslice - device.architecture.reserved_slm_bytes
