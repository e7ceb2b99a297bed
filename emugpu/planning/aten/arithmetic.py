"""The formulas of PyTorch's CUDA kernels for arithmetic. Their parameters are the operators'."""

from __future__ import annotations

import math

import numpy as np

from emugpu.planning.aten.elementwise import Operand, Value, step
from emugpu.problem.dtypes import DType


def rounded_number(number: float, type: str = "f32") -> float:
    """A number as C++ converts it: to f32, and from there to `type`."""
    with np.errstate(over="ignore"):
        return float(np.float32(number).astype(DType(type).numpy))


def add(x: Operand, y: Operand, alpha: float = 1) -> Value:
    return step("add", x, y) if alpha == 1 else step("fma", alpha, y, x)


def sub(x: Operand, y: Operand, alpha: float = 1) -> Value:
    return step("sub", x, y) if alpha == 1 else step("fma", -alpha, y, x)


def rsub(x: Operand, y: Operand, alpha: float = 1) -> Value:
    return sub(y, x, alpha)


def mul(x: Operand, y: Operand) -> Value:
    return step("mul", x, y)


def div(x: Operand, y: Operand) -> Value:
    if isinstance(y, Value):
        return step("div", x if isinstance(x, Value) else rounded_number(x, y.type), y)
    return step("mul", x, 1 / y if y else math.copysign(math.inf, y))


def addcmul(x: Value, y: Value, z: Value, value: float = 1) -> Value:
    return step("fma", y, z, x) if value == 1 else step("fma", value, y * z, x)


def addcdiv(x: Value, y: Value, z: Value, value: float = 1) -> Value:
    return step("fma", value, y / z, x)


def lerp(x: Value, y: Value, weight: Operand) -> Value:
    weight = x.constant(weight)
    near_x, near_y = step("fma", weight, y - x, x), step("fma", -(y - x), 1 - weight, y)
    return step("where", step("abs", weight) < 0.5, near_x, near_y)


def power_of_number(base: float, y: Value) -> Value:
    return step("pow", rounded_number(base, y.type), y)


def power_by_number(x: Value, exponent: float) -> Value:
    if name := {1: "copy", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}.get(exponent):
        return step(name, x)
    exponent = rounded_number(exponent, x.type)
    if exponent == 2:
        return x * x
    if exponent == 3:
        return (x * x).rounded() * x
    return 1 / (x * x).rounded() if exponent == -2 else step("pow", x, exponent)


def clamp(x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    raised = x if min is None else step("maximum", x, min)
    return raised if max is None else step("minimum", raised, max)


def clamp_by_numbers(x: Value, min: float | None = None, max: float | None = None) -> Value:
    """A lone bound that is a NaN has no effect."""
    bounds = [bound for bound in (min, max) if bound is not None]
    return step("copy", x) if len(bounds) == 1 and math.isnan(bounds[0]) else clamp(x, min, max)


def clamp_max(x: Value, max: Operand) -> Value:
    return clamp(x, None, max)


def arange(index: Value, start: float, end: float, step_size: float = 1) -> Value:
    return step("fma", step_size, index, start)


def linspace(index: Value, start: float, end: float, steps: int) -> Value:
    """Each half counts from its own end. In 16 bits, every operation rounds."""
    first, last, gaps = (index.constant(each).rounded() for each in (start, end, steps - 1))
    if steps == 1:
        return step("copy", first)
    gap = ((last - first).rounded() / gaps).rounded()

    def counted(origin: Value, gap: Value, count: Value) -> Value:
        if index.type == "f32":
            return step("fma", gap, count, origin)
        return origin + (gap * count.rounded()).rounded()

    lower, upper = counted(first, gap, index), counted(last, -gap, (steps - 1) - index)
    return step("where", index < steps // 2, lower, upper)
