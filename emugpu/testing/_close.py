"""Comparing a result with float64, within what the plan's roundings explain."""

from __future__ import annotations

import math
import numbers
from typing import Any

import ml_dtypes
import numpy as np

from emugpu.api import plans
from emugpu.api.operands import as_tensor, is_resident
from emugpu.errors import InvalidProblem
from emugpu.plans.launches import ceil_div
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import FROM_NUMPY, DType
from emugpu.tools.float64 import Block, Evaluation, saturated
from emugpu.tools.float64_steps import ELTWISE

_F32_ROUNDOFF = 2.0**-24


def assert_close(
    actual: Any, src: Any, weights: Any, *, slack: float = 1.0, **options: Any
) -> None:
    """Fail unless `actual` is `matmul(src, weights, **options)` up to the plan's roundings.

    Each element is compared with float64. Its tolerance follows from the plan's accumulator, K
    and the size of its own terms, times `slack`. For a `Sum`, pass as `out` what it held before.
    """
    __tracebackhide__ = True
    if not isinstance(slack, numbers.Real) or not 0 < slack < math.inf:
        raise InvalidProblem(f"slack is {slack!r}; expected a positive number")
    actual = actual.get() if is_resident(actual) else as_tensor(actual, "actual")
    if options.get("dtype") is None and options.get("out") is None:
        options["dtype"] = FROM_NUMPY.get(actual.dtype)
    plan = plans.plan(src, weights, **options)
    evaluation = Evaluation(src, weights, **options)
    shape = np.shape(evaluation.as_returned(np.broadcast_to(0, evaluation.shape)))
    if actual.shape != shape:
        raise AssertionError(f"the result has shape {actual.shape}; expected {shape}")

    full = actual.reshape(evaluation.shape)
    wrong, worst = 0, (1.0, "")
    for block in evaluation.blocks():
        got = full[block].astype(np.float64)
        with np.errstate(all="ignore"):
            expected, tolerance = _expected(plan, evaluation, block)
            tolerance *= slack
            excess = _excess(got, expected, tolerance, evaluation.type)
        wrong += np.count_nonzero(excess > 1)
        at = np.unravel_index(excess.argmax(), excess.shape)
        if excess[at] > worst[0]:
            index = [part.start + offset for part, offset in zip(block, at, strict=True)]
            where = np.unravel_index(np.ravel_multi_index(index, evaluation.shape), shape)
            worst = (
                float(excess[at]),
                f"the worst is at {tuple(map(int, where))}: got {got[at]:.9g}, expected "
                f"{expected[at]:.9g}, error {abs(got[at] - expected[at]):.3g}, "
                f"tolerance {tolerance[at]:.3g}",
            )
    if wrong:
        raise AssertionError(
            f"{wrong} of {full.size} elements are out of tolerance; {worst[1]}\n"
            f"{plan.problem} by {plan.impl} on {plan.device.name}: "
            f"{plan.arithmetic.accumulator} accumulator, K = {plan.gemm.k}"
        )


def _excess(got: Any, expected: Any, tolerance: Any, type_: DType) -> Any:
    """The error in units of the tolerance. Infinities and NaNs have to match."""
    excess = np.nan_to_num(np.abs(got - expected) / tolerance, nan=np.inf, posinf=np.inf)
    stored = expected.astype(type_.numpy).astype(np.float64) if type_.is_float else expected
    agree = (got == stored) | (np.isnan(got) & np.isnan(expected))
    return np.where(agree | (np.isinf(tolerance) & np.isfinite(expected)), 0.0, excess)


def _expected(plan: Plan, evaluation: Evaluation, block: Block) -> tuple[Any, Any]:
    """The exact values, and the tolerance of the sums carried through every later step."""
    accumulator = plan.arithmetic.accumulator
    roundoff, tiny = _precision(DType.F32 if accumulator == DType.S32 else accumulator)
    blocks = ceil_div(plan.gemm.k, max(plan.arithmetic.block_k, 1))
    x = evaluation.sums(block)
    if accumulator != DType.S32:
        chain = min(plan.gemm.k, plan.arithmetic.block_k) + blocks
        magnitude = evaluation.sums(block, absolute=True)
        # Errors mostly cancel. They can all point one way where the terms do.
        one_way = np.nan_to_num(x / magnitude) ** 2
        growth = 4 + math.sqrt(chain) + chain / 2 * one_way
        tolerance = roundoff * magnitude * growth + plan.gemm.k * tiny
    else:
        has_bias = plan.problem.bias is not None
        tolerance = 2 * roundoff * np.abs(evaluation.sums(block, absolute=has_bias))

    for stage in evaluation.stages(block):
        after = stage.function(x, stage.y)
        low, high = (stage.function(x + sign * tolerance, stage.y) - after for sign in (-1, 1))
        tolerance = np.nan_to_num(np.maximum(abs(low), abs(high)), nan=np.inf, posinf=np.inf)
        tolerance += (2 + blocks) * (roundoff * abs(after) + tiny)
        if stage.name == "add":
            tolerance += (2 + blocks) * roundoff * np.abs(stage.y)
        elif stage.name in ELTWISE:
            tolerance += 8 * _F32_ROUNDOFF * (abs(x) + abs(after))
        x = after

    x = saturated(x, evaluation.type)
    if not evaluation.type.is_float:
        return x, tolerance + 0.5
    roundoff, tiny = _precision(evaluation.type)
    return x, tolerance + roundoff * (abs(x) + tolerance) + tiny


def _precision(type_: DType) -> tuple[float, float]:
    """The largest relative error of one rounding, and the largest absolute one near zero."""
    info = ml_dtypes.finfo(type_.numpy)  # type: ignore[no-untyped-call]
    flushes = type_ == DType.BF16
    return float(info.eps) / 2, float(info.smallest_normal if flushes else info.smallest_subnormal)
