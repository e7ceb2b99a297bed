"""`tl.dot` as Triton's compiler lowers it."""

from __future__ import annotations

from typing import Any

import numpy as np

from emugpu.api.execution import run_arithmetic
from emugpu.devices.device import Device
from emugpu.devices.units import UNITS
from emugpu.planning.instructions import mma_arithmetic, vector_arithmetic
from emugpu.problem.dtypes import DType

NEVER_PROMOTED = 2**30
"""Triton's default for `max_num_imprecise_acc` on Hopper."""

_WGMMA_ROWS, _WGMMA_TERMS = 64, 32


def dot(a: Any, b: Any, c: Any, precision: str, imprecise_terms: int, device: Device) -> Any:
    """`a @ b + c` for float blocks. `precision` is "IEEE", "TF32" or "TF32x3"."""
    if a.itemsize == 1:
        return _of_fp8(a, b, c, imprecise_terms, device)
    has_tf32 = ("tf32", DType.F32) in UNITS.get(device.unit, ())
    if a.dtype == np.float32 and (precision == "IEEE" or not has_tf32):
        return _mma(a, b, c, device, vector_arithmetic)
    if a.dtype != np.float32 or precision == "TF32":
        return _mma(a, b, c, device)
    (a_high, a_low), (b_high, b_low) = _in_two(a), _in_two(b)
    small = _mma(a_low, b_high, np.zeros_like(c), device)
    small = _mma(a_high, b_low, small, device)
    return _mma(a_high, b_high, np.where(np.isnan(small), 0, small), device) + c


def _of_fp8(a: Any, b: Any, c: Any, imprecise_terms: int, device: Device) -> Any:
    """Hopper has fp8 only in `wgmma`, and Intel's units not at all: elsewhere it becomes f16."""
    is_hopper, k = device.unit == "hopper", a.shape[-1]
    fits_wgmma = a.ndim == 2 and len(a) % _WGMMA_ROWS == 0 and k >= _WGMMA_TERMS
    if is_hopper and not fits_wgmma and k >= _WGMMA_TERMS:
        # Of each 32 terms, one instruction gets every other pair, and the next gets the rest.
        order = np.arange(k).reshape(-1, 8, 2, 2).swapaxes(1, 2).ravel()
        a, b = a[..., order], b[..., order, :]
    if (is_hopper and not fits_wgmma) or device.architecture.dialect == "intel":
        return _mma(a.astype(np.float16), b.astype(np.float16), c, device)
    if not is_hopper or imprecise_terms > k:
        return _mma(a, b, c, device)
    run = max(1, -(-imprecise_terms // _WGMMA_TERMS)) * _WGMMA_TERMS
    for at in range(0, k, run):
        c = c + _mma(a[:, at : at + run], b[at : at + run], np.zeros_like(c), device)
    return c


def _in_two(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest tf32 values, with ties away from zero, and what they leave."""
    nearest = ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    high = np.where(np.isnan(values), values, nearest)
    with np.errstate(invalid="ignore"):
        return high, values - high


def _mma(a: Any, b: Any, c: Any, device: Device, arithmetic_of: Any = mma_arithmetic) -> Any:
    """`a @ b` accumulated onto c, by default with the device's matrix instructions."""
    a, b, c = map(np.ascontiguousarray, (a, b, c))
    return run_arithmetic("triton", arithmetic_of, a, b, device, "emulator", dtype=c.dtype, bias=c)
