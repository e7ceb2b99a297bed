"""Comparing a result with float64, within what the plan's roundings explain."""

from __future__ import annotations

import math
import numbers
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from emugpu.accuracy.float64 import Block, Evaluation
from emugpu.accuracy.scatter import scatter_of
from emugpu.accuracy.tolerance import bounds, precision_of, spacing, stored, sum_error
from emugpu.api import plans
from emugpu.api.exact import evaluation_of
from emugpu.api.host import emulator_runner, output_names
from emugpu.api.operands import as_tensor, is_resident
from emugpu.devices.strategy import Strategy
from emugpu.errors import InvalidProblem
from emugpu.float_mode import in_default_float_mode
from emugpu.planning.dispatch import replan
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import FROM_NUMPY, DType

_F32_FRACTION_BITS = 23


@in_default_float_mode
def assert_close(
    actual: Any, src: Any, weights: Any, *, slack: float = 1.0, **options: Any
) -> None:
    """Fail unless `actual` is `matmul(src, weights, **options)` up to the plan's roundings.

    Each element is compared with float64. Its tolerance follows from the plan's arithmetic and
    the size of its own terms, times `slack`. For a `Sum`, pass as `out` what it held before.
    """
    __tracebackhide__ = True
    if not isinstance(slack, numbers.Real) or not 0 < slack < math.inf:
        raise InvalidProblem(f"slack is {slack!r}; expected a positive number")
    actual = actual.get() if is_resident(actual) else as_tensor(actual, "actual")
    if options.get("dtype") is None and options.get("out") is None:
        options["dtype"] = FROM_NUMPY.get(actual.dtype)
    plan = plans.plan(src, weights, **options)
    evaluation = evaluation_of(src, weights, plan.arithmetic.saturates, **options)
    *batch, rows, columns = evaluation.shape
    shape = (*batch, *[rows] * (_rank(src) > 1), *[columns] * (_rank(weights) > 1))
    if actual.shape != shape:
        raise AssertionError(f"the result has shape {actual.shape}; expected {shape}")

    full = actual.reshape(evaluation.shape)
    wrong, worst, judge = 0, (1.0, ""), _Judge(plan, evaluation, slack)
    for block in evaluation.blocks():
        got = full[block].astype(np.float64)
        with np.errstate(all="ignore"):
            expected, tolerance, excess = judge.verdict(got, block)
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


class _Judge:
    """An error must be within two limits: what the roundings could do, and what they are seen to.

    The first allows for data in any order, so for a long k it is wider than a block of lost terms.
    The second is their scatter, plus the error that the plan itself makes on this data.
    """

    def __init__(self, plan: Plan, evaluation: Evaluation, slack: float) -> None:
        self._plan, self._evaluation, self._slack = plan, evaluation, slack
        self._scatter = scatter_of(plan)

    def verdict(self, got: np.ndarray, block: Block) -> tuple[Any, Any, Any]:
        """The exact values, their tolerances, and the errors in units of those."""
        plan, evaluation = self._plan, self._evaluation
        sums = evaluation.sums(block)
        possible = sum_error(plan, evaluation, block, sums)
        likely = np.fmin(possible, self._scatter.error(evaluation.norms(block), sums))
        expected, tolerance = _expected(plan, evaluation, block, sums, likely)
        excess = self._excess(got, expected, tolerance)
        if excess.max() <= 1 or not (likely < possible).any():
            return expected, tolerance * self._slack, excess
        own_error = abs(self._own_result[block].astype(np.float64) - expected)
        is_near_unsplit = False
        if self._unsplit_result is not None:
            unsplit = self._unsplit_result[block].astype(np.float64)
            is_near_unsplit = self._excess(got, unsplit, tolerance) <= 1
            # Other splits lie in between. With fp8's short sums, lost blocks would hide there too.
            if precision_of(plan).sums >= _F32_FRACTION_BITS:
                own_error = np.maximum(own_error, abs(unsplit - expected))
        widest = _expected(plan, evaluation, block, sums, possible)[1]
        widened = np.fmin(tolerance + own_error, widest)
        excess = np.where(is_near_unsplit, 0.0, self._excess(got, expected, widened))
        return expected, widened * self._slack, excess

    def _excess(self, got: Any, expected: Any, tolerance: Any) -> Any:
        """The error in units of the tolerance. Infinities and NaNs have to be explained."""
        type_, tolerance = self._evaluation.type, tolerance * self._slack
        excess = np.nan_to_num(np.abs(got - expected) / tolerance, nan=np.inf, posinf=np.inf)
        nearest = stored(expected, type_)
        agree = (got == nearest) | (np.isnan(got) & np.isnan(nearest))
        if type_.is_float:
            if type_ == DType.F8_E4M3:  # it overflows to NaN
                got = np.where(np.isnan(got), expected * np.inf, got)
            # An overflow is right if the tolerance reaches the step after the largest value.
            largest = np.array(float(type_.limits.max))
            reach = self._evaluation.saturated(np.abs(expected) + tolerance)
            may_overflow = np.isinf(nearest) | (reach >= largest + spacing(largest, type_))
            agree |= may_overflow & (got == expected * np.inf)
        return np.where(agree | (np.isinf(tolerance) & np.isfinite(expected)), 0.0, excess)

    @cached_property
    def _own_result(self) -> np.ndarray:
        return self._result(self._plan)

    @cached_property
    def _unsplit_result(self) -> np.ndarray | None:
        """A tensor core truncates, so its error also depends on whether k is split."""
        plan, adder = self._plan, self._plan.arithmetic.dot.adder
        if adder is None or adder.final != "zero" or (plan.strategy.split_k or 1) == 1:
            return None
        return self._result(replan(replace(plan, requested=Strategy(split_k=1)), plan.problem))

    def _result(self, plan: Plan) -> np.ndarray:
        """It is no call of the user's, so it is not logged and writes to none of their arrays."""
        arrays = dict(self._evaluation.arrays)
        outputs = output_names(plan.problem.attrs.dynamic_scale is not None)
        arrays |= {name: arrays[name].copy() for name in outputs if name in arrays}
        return emulator_runner(plan, check=False)(arrays)


def _rank(tensor: Any) -> int:
    return int(tensor.ndim if hasattr(tensor, "ndim") else np.ndim(tensor))


def _expected(
    plan: Plan, evaluation: Evaluation, block: Block, sums: np.ndarray, error: Any
) -> tuple[Any, Any]:
    """The exact values, and how far from each a result may be whose sum is off by `error`."""
    precision, type_ = precision_of(plan), evaluation.type
    x, stages = sums, list(evaluation.stages(block))
    low, high, undecided = bounds(x, error, stages, precision, type_, 1 + precision.blocks)
    for stage in stages:
        x = stage.function(x, stage.y)
    tolerance = np.nan_to_num(np.maximum(x - low, high - x), nan=np.inf, posinf=np.inf)
    x = evaluation.saturated(x)
    steps = 1.0 if plan.problem.attrs.rounding else 0.51 if type_.bits == 8 else 0.5
    rounding = spacing(abs(x) + tolerance, type_) * (steps if type_.is_float else 0.5)
    flushed = spacing(np.zeros(()), type_) if type_.bits > 8 and type_.is_float else 0.0
    return x, np.where(undecided, np.inf, tolerance + rounding + flushed)
