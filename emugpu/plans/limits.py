"""Whether a device can hold a strategy."""

from __future__ import annotations

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy, slm_bytes
from emugpu.plans.dot import Dot

_FACTOR_BYTES = {"f32": 4, "tf32": 4, "f16": 2, "bf16": 2, "fp8": 1, "int8": 1}


def input_family(dot: Dot) -> str:
    """What an instruction multiplies, as the tables of rates and of strategies name it."""
    if dot.factors is not None:
        return "fp8" if dot.factors[0].startswith(("f8", "f4")) else dot.factors[0]
    return "int8" if dot.kind == "integer" else str(dot.accumulator)


def loaded_bytes(dot: Dot) -> int:
    """The size of a factor in registers and in local memory."""
    return _FACTOR_BYTES[input_family(dot)]


def exceeded_limit(strategy: Strategy, device: Device, dot: Dot) -> str | None:
    """The first limit that a tiled strategy breaks, in words; None if it is legal."""
    arch, staged = device.architecture, loaded_bytes(dot)
    sums = dot.accumulator.bytes_of(strategy.unroll_m * strategy.unroll_n)
    registers = sums + (strategy.unroll_m + strategy.unroll_n) * staged
    items = strategy.wg_m * strategy.wg_n * strategy.subgroup_size
    local = arch.max_slm_bytes
    if dot.kind == "matrix":  # these kernels get past the limit that OpenCL's drivers report
        local = max(local, arch.slm_bytes_per_subslice - arch.reserved_slm_bytes)
    for need, limit, unit in (
        (registers, arch.register_bytes, "bytes of registers per thread"),
        (slm_bytes(strategy, staged), local, "bytes of local memory per work-group"),
        (items, arch.max_group_size, "work-items per work-group"),
    ):
        if need > limit:
            return f"the strategy needs {need} {unit}, and {device.name} has {limit}"
    return None
