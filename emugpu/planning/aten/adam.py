"""PyTorch's fused kernel for Adam and AdamW, which computes in f32 and rounds each result once."""

from __future__ import annotations

from typing import NamedTuple

from emugpu.planning.aten.elementwise import Value, step
from emugpu.plans.row_plan import RowBuilder, RowPlan


class Adam(NamedTuple):
    """The settings that stay the same from step to step. The weight decay is AdamW's."""

    beta1: float
    beta2: float
    weight_decay: float
    eps: float
    amsgrad: bool
    maximize: bool


def plan_bias_corrections(adam: Adam) -> RowPlan:
    """From the step's number to the first correction and the square root of the second."""
    rows = RowBuilder(())
    number = Value(rows, rows.load("f32", (), ()), "f32")
    first, second = (1 - step("pow", beta, number) for beta in (adam.beta1, adam.beta2))
    for value in (first, step("sqrt", second)):
        rows.store(value.register, "f32", (), ())
    return rows.plan()


def plan_update(adam: Adam, type: str, count: int) -> RowPlan:
    """The vectors are the weights, the gradient, the two averages, and AMSGrad's maximum.

    They are the outputs and the first inputs. Four numbers follow: the two corrections, the
    learning rate, and the gradient's scale.
    """
    rows = RowBuilder((count,))
    vectors = [Value(rows, rows.load(type, (count,), (1,)), type) for _ in range(4 + adam.amsgrad)]
    first, second, rate, scale = (Value(rows, rows.load("f32", (), ()), type) for _ in range(4))
    weights, scaled, mean, mean_square, *largest = vectors
    unscaled = scaled / scale
    gradient = -unscaled if adam.maximize else unscaled
    if adam.weight_decay:
        weights = step("fma", -(rate * adam.weight_decay), weights, weights)
    mean = _moving_average(adam.beta1, mean, gradient)
    mean_square = _moving_average(adam.beta2, mean_square, gradient * gradient)
    largest = [step("where", each < mean_square, mean_square, each) for each in largest]
    root = step("sqrt", largest[0] if largest else mean_square)
    weights -= rate / first * mean / (root / second + adam.eps)
    for value in (weights, unscaled, mean, mean_square, *largest):
        rows.store(value.register, type, (count,), (1,))
    return rows.plan()


def _moving_average(beta: float, average: Value, value: Value) -> Value:
    return step("fma", beta, average, step("fma", -beta, value, value))
