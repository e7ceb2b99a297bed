"""`tl.dot` as Triton's compiler lowers it."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from emugpu.api.host import emulator_runner
from emugpu.devices.device import Device
from emugpu.devices.files import presets
from emugpu.devices.units import UNITS
from emugpu.errors import Unsupported
from emugpu.planning.tiles import library_tiles
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.dot import Dot, matrix_dot, vector_dot
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Reduction
from emugpu.plans.tiling import launched
from emugpu.problem.dtypes import FROM_NUMPY, DType
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc

NEVER_PROMOTED = 2**30
"""Triton's default for `max_num_imprecise_acc` on Hopper."""

_WGMMA_ROWS, _WGMMA_TERMS = 64, 32


def dot(a: Any, b: Any, c: Any, precision: str, imprecise_terms: int, device: Device) -> Any:
    """`a @ b + c` for float blocks. `precision` is "IEEE", "TF32" or "TF32x3"."""
    if a.itemsize == 1:
        return _of_fp8(a, b, c, imprecise_terms, device)
    if a.dtype != np.float32:
        return _chain(a, b, c, str(FROM_NUMPY[a.dtype]), device)
    if precision == "IEEE" or ("tf32", DType.F32) not in UNITS.get(device.unit, ()):
        return _chain(a, b, c, "f32", device)
    if precision == "TF32":
        return _chain(a, b, c, "tf32", device)
    (a_high, a_low), (b_high, b_low) = _in_two(a), _in_two(b)
    small = _chain(a_low, b_high, np.zeros_like(c), "tf32", device)
    small = _chain(a_high, b_low, small, "tf32", device)
    return _chain(a_high, b_high, np.where(np.isnan(small), 0, small), "tf32", device) + c


def _of_fp8(a: Any, b: Any, c: Any, imprecise_terms: int, device: Device) -> Any:
    """Hopper has fp8 only in `wgmma`, and Intel's units not at all: elsewhere it becomes f16."""
    is_hopper, k = device.unit == "hopper", a.shape[-1]
    fits_wgmma = a.ndim == 2 and len(a) % _WGMMA_ROWS == 0 and k >= _WGMMA_TERMS
    if is_hopper and not fits_wgmma and k >= _WGMMA_TERMS:
        # Of each 32 terms, one instruction gets every other pair, and the next gets the rest.
        order = np.arange(k).reshape(-1, 8, 2, 2).swapaxes(1, 2).ravel()
        a, b = a[..., order], b[..., order, :]
    if (is_hopper and not fits_wgmma) or device.architecture.dialect == "intel":
        return _chain(a.astype(np.float16), b.astype(np.float16), c, "f16", device)
    if not is_hopper or imprecise_terms > k:
        return _chain(a, b, c, "fp8", device)
    run = max(1, -(-imprecise_terms // _WGMMA_TERMS)) * _WGMMA_TERMS
    for at in range(0, k, run):
        c = c + _chain(a[:, at : at + run], b[at : at + run], np.zeros_like(c), "fp8", device)
    return c


def _in_two(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest tf32 values, with ties away from zero, and what they leave."""
    nearest = ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    high = np.where(np.isnan(values), values, nearest)
    with np.errstate(invalid="ignore"):
        return high, values - high


def _chain(a: Any, b: Any, c: Any, factors: str, device: Device) -> Any:
    arrays = {"src": a, "weights": b, "bias": c}
    arrays = {name: np.ascontiguousarray(each) for name, each in arrays.items()}
    return _runner(factors, device, *((each.shape, each.dtype) for each in (a, b, c)))(arrays)


@lru_cache(maxsize=256)
def _runner(factors: str, device: Device, *blocks: Any) -> Any:
    a, b, c = (TensorDesc(shape, FROM_NUMPY[dtype]) for shape, dtype in blocks)
    formats = (a.type, b.type) if factors == "fp8" else (factors, factors)
    instruction = vector_dot(DType.F32) if factors == "f32" else _of_unit(device, formats, c.type)
    problem = Problem(a, b, c, bias=c)
    arithmetic = Arithmetic(instruction, Reduction(a.shape[-1]), start="bias")
    tiles = library_tiles(problem, device)
    plan = Plan(problem, device, device, "triton", arithmetic, tiles, (), "one tl.dot")
    return emulator_runner(launched(plan), False)


def _of_unit(device: Device, formats: tuple[str, str], accumulator: DType) -> Dot:
    def on(gpu: Device) -> Dot | None:
        return matrix_dot(gpu.unit, *formats, accumulator) if gpu.unit in UNITS else None

    if (found := on(device)) is None:
        able = ", ".join(name for name, each in presets().items() if on(each)) or "none"
        raise Unsupported(
            f"{device.name} has no matrix unit that sums {formats[0]} in {accumulator}; "
            f"the devices with one are {able}"
        )
    return found
