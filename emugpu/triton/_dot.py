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

_WGMMA_M, _WGMMA_K = 64, 32


def dot(a: Any, b: Any, c: Any, precision: str, max_imprecise: int, device: Device) -> Any:
    """`a @ b + c` for float blocks. `precision` is "IEEE", "TF32" or "TF32x3"."""
    if a.itemsize == 1:
        return _fp8_dot(a, b, c, max_imprecise, device)
    has_tf32 = ("tf32", DType.F32) in UNITS.get(device.unit, ())
    if a.dtype == np.float32 and (precision == "IEEE" or not has_tf32):
        return _mma(a, b, c, device, vector_arithmetic)
    if a.dtype != np.float32 or precision == "TF32":
        return _mma(a, b, c, device)
    (a_high, a_low), (b_high, b_low) = _split_tf32(a), _split_tf32(b)
    small = _mma(a_low, b_high, np.zeros_like(c), device)
    small = _mma(a_high, b_low, small, device)
    return _mma(a_high, b_high, np.where(np.isnan(small), 0, small), device) + c


def _fp8_dot(a: Any, b: Any, c: Any, max_imprecise: int, device: Device) -> Any:
    """Hopper has fp8 only in `wgmma`, and Intel GPUs not at all. Without it, Triton uses f16."""
    is_hopper, k = device.unit == "hopper", a.shape[-1]
    fits_wgmma = a.ndim == 2 and len(a) % _WGMMA_M == 0 and k >= _WGMMA_K
    if is_hopper and not fits_wgmma and k >= _WGMMA_K:
        # Of each 32 k elements, one instruction gets every other pair, and the next gets the rest.
        order = np.arange(k).reshape(-1, 8, 2, 2).swapaxes(1, 2).ravel()
        a, b = a[..., order], b[..., order, :]
    if (is_hopper and not fits_wgmma) or device.architecture.dialect == "intel":
        return _mma(a.astype(np.float16), b.astype(np.float16), c, device)
    if not is_hopper or max_imprecise > k:
        return _mma(a, b, c, device)
    chunk = max(1, -(-max_imprecise // _WGMMA_K)) * _WGMMA_K
    for at in range(0, k, chunk):
        c = c + _mma(a[:, at : at + chunk], b[at : at + chunk], np.zeros_like(c), device)
    return c


def _split_tf32(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest tf32 values, with ties away from zero, and the remainders."""
    nearest = ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    high = np.where(np.isnan(values), values, nearest)
    with np.errstate(invalid="ignore"):
        return high, values - high


def _mma(a: Any, b: Any, c: Any, device: Device, arithmetic_of: Any = mma_arithmetic) -> Any:
    """`a @ b` accumulated onto c, by default with the device's matrix instructions."""
    a, b, c = map(np.ascontiguousarray, (a, b, c))
    return run_arithmetic("triton", arithmetic_of, a, b, device, "emulator", dtype=c.dtype, bias=c)
