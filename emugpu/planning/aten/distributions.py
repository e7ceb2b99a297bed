"""The formulas of PyTorch's random kernels, in f32. Their parameters are the operators'."""

from __future__ import annotations

import math

from emugpu.planning.aten.arithmetic import rounded_number
from emugpu.planning.aten.elementwise import Formula, Value, step
from emugpu.plans.row_plan import RowBuilder, RowPlan

_EPSILON = 2.0**-23


def plan_formula(formula: Formula, type: str, count: int, parameters: tuple[float, ...]) -> RowPlan:
    """From one vector of f32 to another, for a result of `type`."""
    rows = RowBuilder((count,))
    value = formula(Value(rows, rows.load("f32", (count,), (1,)), type), *parameters)
    rows.store(value.register, "f32", (count,), (1,))
    return rows.plan()


def plan_box_muller(count: int, threads: int) -> RowPlan:
    """The inputs interleave, and the two outputs take turns of `threads` elements."""
    shape = (count // (2 * threads), threads)
    rows = RowBuilder(shape)
    words = [Value(rows, rows.load("f32", shape, (2 * threads, 2)), "f32") for _ in range(2)]
    for value in box_muller(*words):
        rows.store(value.register, "f32", shape, (2 * threads, 1))
    return rows.plan()


def unit(word: Value) -> Value:
    """cuRAND's uniform number in (0, 1], from a word that was converted to f32."""
    return step("fma", word, 2.0**-32, 2.0**-33)


def box_muller(first: Value, second: Value) -> tuple[Value, Value]:
    """Two standard normal numbers from two words."""
    radius = step("sqrt", -2 * step("log", unit(first)))
    angle = step("fma", second, math.tau * 2.0**-32, math.tau * 2.0**-33)
    return step("mufu_sin", angle) * radius, step("mufu_cos", angle) * radius


def uniform(word: Value, low: float = 0, high: float = 1) -> Value:
    low, high = rounded_number(low, word.type), rounded_number(high, word.type)
    value = step("fma", unit(word), rounded_number(high - low, word.type), low).rounded()
    return step("where", step("equal", value, high), low, value)


def normal(standard: Value, mean: float = 0, std: float = 1) -> Value:
    return step("fma", standard, std, mean)


def log_normal(standard: Value, mean: float = 1, std: float = 2) -> Value:
    return step("exp2", normal(standard, mean, std) * math.log2(math.e))


def _fast_log(x: Value) -> Value:
    return step("mufu_lg2", x) * math.log(2)


def exponential(word: Value, rate: float = 1) -> Value:
    u = unit(word)
    return (
        -1 / word.constant(rate) * step("where", u < 1 - _EPSILON / 2, _fast_log(u), -_EPSILON / 2)
    )


def geometric(word: Value, p: float) -> Value:
    trials = _fast_log(unit(word)) / _fast_log(1 - word.constant(p))
    nearest = trials + 2.0**23 - 2.0**23
    return step("where", trials < 2.0**23, nearest + (nearest < trials), trials)


def cauchy(word: Value, median: float = 0, sigma: float = 1) -> Value:
    angle = math.pi * (step("max", step("min", unit(word), 1 - _EPSILON), _EPSILON) - 0.5)
    tangent = step("mufu_sin", angle) * step("mufu_rcp", step("mufu_cos", angle))
    return step("fma", sigma, tangent, median)


def bernoulli(word: Value, p: float = 0.5) -> Value:
    return unit(word) < p


def dropout(x: Value, mask: Value, scale: float) -> Value:
    """The forward and the backward kernel alike."""
    return x * mask * scale


def dropout_scale(p: float) -> float:
    return 1 / rounded_number(1 - p)
