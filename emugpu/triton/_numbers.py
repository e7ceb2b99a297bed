"""Conversions for bf16 and fp8, which Triton's interpreter stores as unsigned integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from emugpu.problem.dtypes import DType

TYPES = {
    "fp32": DType.F32,
    "fp16": DType.F16,
    "bf16": DType.BF16,
    "fp8e4nv": DType.F8_E4M3,
    "fp8e5": DType.F8_E5M2,
}
STORED_AS_INTEGERS = ("bf16", "fp8e4nv", "fp8e5")


def type_name(handle: Any) -> str:
    return str(handle.dtype.scalar.name)


def values_of(handle: Any) -> Any:
    """The handle's data, as an array of its real type."""
    name = type_name(handle)
    return handle.data.view(TYPES[name].numpy) if name in STORED_AS_INTEGERS else handle.data


def stored(values: np.ndarray, name: str, towards_zero: bool = False) -> np.ndarray:
    """`values` rounded to the named type, in the interpreter's storage type. fp8 saturates."""
    type_ = TYPES[name]
    wide = values if values.dtype == np.float64 else values.astype(np.float32)
    if type_.bits == 8:
        wide = np.clip(wide, -float(type_.limits.max), float(type_.limits.max))
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = wide.astype(type_.numpy)
        bits = rounded.view(f"u{type_.itemsize}")
        if towards_zero:
            bits = bits - (np.abs(rounded.astype(wide.dtype)) > np.abs(wide))
    return bits if name in STORED_AS_INTEGERS else bits.view(type_.numpy)


def fused_multiply_add(operands: tuple[np.ndarray, np.ndarray], z: np.ndarray) -> Any:
    """The product of two f32 arrays plus `z`, rounded once."""
    with np.errstate(over="ignore", invalid="ignore"):
        product = operands[0].astype(np.float64) * operands[1]
        total = product + z
        of_z = total - product
        lost = (product - (total - of_z)) + (z - of_z)
        # Round to odd in float64, so that the second rounding, to f32, adds no error.
        is_moved = (np.abs(lost) > 0) & (total.view(np.uint64) % 2 == 0)
        return np.where(is_moved, np.nextafter(total, lost * np.inf), total).astype(np.float32)
