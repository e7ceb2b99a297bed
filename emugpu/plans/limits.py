"""Whether a device can hold a strategy."""

from __future__ import annotations

from emugpu.devices.architecture import architectures
from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy, slm_bytes
from emugpu.problem.dtypes import DType


def exceeded_limit(strategy: Strategy, device: Device, accumulator: DType) -> str | None:
    """The first limit that a tiled strategy breaks, in words; None if it is legal."""
    arch = architectures()[device.arch]
    staged = 1 if accumulator == DType.S32 else accumulator.itemsize
    registers = (
        strategy.unroll_m * strategy.unroll_n * accumulator.itemsize
        + (strategy.unroll_m + strategy.unroll_n) * staged
    )
    items = strategy.wg_m * strategy.wg_n * strategy.subgroup_size
    for need, limit, unit in (
        (registers, arch.register_bytes, "bytes of registers per thread"),
        (slm_bytes(strategy, staged), arch.max_slm_bytes, "bytes of local memory per work-group"),
        (items, arch.max_group_size, "work-items per work-group"),
    ):
        if need > limit:
            return f"the strategy needs {need} {unit}, and {device.name} has {limit}"
    return None
