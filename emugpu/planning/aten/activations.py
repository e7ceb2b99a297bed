"""The formulas of PyTorch's CUDA kernels for activations. Their parameters are the operators'."""

from __future__ import annotations

import math

from emugpu.planning.aten.arithmetic import clamp, rounded_number
from emugpu.planning.aten.elementwise import Value, step


def relu(x: Value) -> Value:
    return clamp(x, 0)


def hardtanh(x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return clamp(x, min_val, max_val)


def threshold(x: Value, threshold: float, value: float) -> Value:
    limit = rounded_number(threshold, x.type)
    return step("where", (x < limit) + step("equal", x, limit), value, x)


def leaky_relu(x: Value, negative_slope: float | Value = 0.01) -> Value:
    return step("where", x > 0, x, x * negative_slope)


def hardsigmoid(x: Value) -> Value:
    return clamp(x + 3, 0, 6) * (1 / 6)


def hardswish(x: Value) -> Value:
    return x * clamp(x + 3, 0, 6) * (1 / 6)


def gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        inner = step("fma", x * x * x, 0.044715, x) * math.sqrt(2 / math.pi)
        return x * 0.5 * (1 + step("tanh", inner))
    return x * 0.5 * (1 + step("erf", x * math.sqrt(0.5)))


def glu(x: Value, gate: Value) -> Value:
    return x * step("sigmoid", gate)


def softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = x * beta
    return step("where", scaled > threshold, x, step("log1p", step("exp", scaled)) / beta)


def mish(x: Value) -> Value:
    return x * step("tanh", step("log1p", step("exp", x)))


def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    negative = step("expm1", x * input_scale) * (rounded_number(alpha) * rounded_number(scale))
    return step("where", x > 0, x * scale, negative)


def exp_of_minus_abs(x: Value) -> Value:
    return step("exp", -step("abs", x))


def log_sigmoid(x: Value) -> Value:
    return step("where", x < 0, x, 0) - step("log1p", exp_of_minus_abs(x))
