"""IEEE arithmetic that NumPy lacks: fused multiply-adds, directed rounding and saturation."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from emugpu.backends.cpu.engine.row_steps import apply_step
from emugpu.devices.special_functions import MEASURED_UNIT

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)


def unsigned(values: Any) -> Any:
    array = np.asarray(values)
    return array.view(f"u{array.itemsize}")


def step(name: str, *operands: Any) -> Any:
    """One of the engine's f32 functions, on operands that broadcast against each other."""
    shape = np.broadcast(*operands).shape
    spread = (x if x.size == 1 else np.broadcast_to(x, shape) for x in operands)
    return apply_step(name, MEASURED_UNIT, *spread).reshape(shape)


def flushed(values: Any) -> Any:
    """With subnormal f32 values replaced by zeros of their sign."""
    return values * (np.abs(values) >= 2.0**-126) if values.dtype == F32 else values


def larger(a: Any, b: Any, of: Any = np.fmax) -> Any:
    """The maximum, with +0 above -0."""
    return np.where(a == b, (unsigned(a) & unsigned(b)).view(a.dtype), of(a, b))


def smaller(a: Any, b: Any, of: Any = np.fmax) -> Any:
    return -larger(-a, -b, of)


def largest(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]


def rounded(values: Any, to: Any, mode: str = "rn") -> Any:
    """`values` as floats of type `to`. The modes are PTX's: rn, rz, rm and rp. fp8 saturates."""
    to, wide = np.dtype(to), np.asarray(values)
    if wide.dtype != F32:
        wide = wide.astype(F64)
    if to.itemsize == 1:
        wide = np.asarray(np.clip(wide, -largest(to), largest(to)))
    if to.itemsize < 4 and wide.dtype == F64:  # ml_dtypes would round twice
        wide = _to_odd(wide.astype(F32), wide - wide.astype(F32))
    nearest = wide.astype(to)
    return nearest if mode == "rn" else _directed(nearest, wide - nearest.astype(F64), mode)


def saturated(values: Any, to: Any) -> Any:
    """Floats cut to integers of type `to`, as `cvt.rzi` does."""
    limits, given = np.iinfo(to), np.asarray(values)
    # NaN becomes 0, or only the top bit if either type has 64 bits.
    top_bit = limits.min or 2.0 ** (limits.bits - 1)
    for_nan = top_bit if given.dtype == F64 or limits.bits == 64 else 0
    wide = np.nan_to_num(given.astype(F64), nan=for_nan)
    inside = np.where(wide < limits.max, np.maximum(wide, limits.min), 0).astype(to)
    return np.where(wide < limits.max, inside, np.array(limits.max, to))


def fma(a: Any, b: Any, c: Any, mode: str = "rn") -> Any:
    """`a * b + c`, rounded once."""
    if c.dtype == F32 and mode == "rn":
        return step("fma", a, b, c)
    if c.dtype != F64:
        return rounded(
            _to_odd(*_two_sum(a.astype(F64) * b.astype(F64), c.astype(F64))), c.dtype, mode
        )
    # Boldo and Melquiond's algorithm. It is exact unless the product overflows or underflows.
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    error = ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low
    high, low = _two_sum(a * b, c)
    total, lost = _two_sum(high, _to_odd(*_two_sum(low, error)))
    result = total if mode == "rn" else _directed(total, lost, mode)
    return np.where(np.isfinite(total) & (total != 0), result, high)


def high_product(a: Any, b: Any) -> Any:
    """The upper half of the product of two integers."""
    wide = np.asarray(a).astype(object if a.itemsize == 8 else f"{a.dtype.kind}8")
    return np.asarray(wide * np.asarray(b).astype(wide.dtype) >> 8 * a.itemsize).astype(a.dtype)


def truncated_quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def divided(function: Any, a: Any, b: Any) -> Any:
    """An integer quotient or remainder. For a divisor of zero, the GPU sets every bit."""
    if b.all():
        return function(a, b)
    ones = ~np.zeros((), a.dtype)
    if a.itemsize == 8:  # Operands that fit in 32 bits take the 32-bit division.
        ones = np.where(a >> 32 == 0, a.dtype.type(2**32 - 1), ones)
    return np.where(b == 0, ones, function(a, b))


def divisor_scale(b: Any) -> Any:
    """What `div.full` multiplies both operands by, so that the reciprocal of `b` is normal."""
    size = np.abs(b)
    return np.where(size > 2.0**126, 0.25, np.where(size < 2.0**-126, 2.0**24, 1)).astype(F32)


def _halves(values: Any) -> tuple[Any, Any]:
    high = np.asarray((unsigned(values) + (1 << 26)) >> 27 << 27).view(F64)
    return high, values - high


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


def _to_odd(nearest: Any, lost: Any) -> Any:
    """Round to odd, after which rounding to a narrower type adds no error."""
    cut = unsigned(_directed(nearest, lost, "rz"))
    return np.asarray(cut | (np.abs(lost) > 0)).view(nearest.dtype)


def _directed(nearest: Any, lost: Any, mode: str) -> Any:
    """Correct the nearest value, which is the true one less `lost`, for a rounding mode."""
    is_negative = np.signbit(nearest)
    outwards = np.where(is_negative, -lost, lost)
    goes_out = is_negative == (mode == "rm") if mode != "rz" else np.False_
    moved = unsigned(nearest) + (goes_out & (outwards > 0)) - (~goes_out & (outwards < 0))
    return np.asarray(moved).view(nearest.dtype)
