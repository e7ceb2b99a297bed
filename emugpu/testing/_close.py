"""`assert_close`: compares a result with float64, within what the plan's roundings explain."""

from __future__ import annotations

import math
import numbers
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from emugpu.accuracy.float64 import Block, Evaluation
from emugpu.accuracy.random_error import random_error_bound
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
from emugpu.problem.dtypes import DType, types_by_numpy


@in_default_float_mode
def assert_close(
    actual: Any, src: Any, weights: Any, *, slack: float = 1.0, **options: Any
) -> None:
    """Fail unless `actual` is `matmul(src, weights, **options)` up to the plan's roundings.

    Each element is compared with float64. Its tolerance follows from the plan's arithmetic and
    the size of its own products, times `slack`. For a `Sum`, pass as `out` what it held before.
    """
    __tracebackhide__ = True
    if not isinstance(slack, numbers.Real) or not 0 < slack < math.inf:
        raise InvalidProblem(f"slack is {slack!r}; expected a positive number")
    actual = actual.get() if is_resident(actual) else as_tensor(actual, "actual")
    if options.get("dtype") is None and options.get("out") is None:
        options["dtype"] = types_by_numpy().get(actual.dtype)
    plan = plans.plan(src, weights, **options)
    evaluation = evaluation_of(src, weights, plan.arithmetic.saturates, **options)
    *batch, rows, columns = evaluation.shape
    shape = (*batch, *[rows] * (_rank(src) > 1), *[columns] * (_rank(weights) > 1))
    if actual.shape != shape:
        raise AssertionError(f"the result has shape {actual.shape}; expected {shape}")

    full = actual.reshape(evaluation.shape)
    wrong, worst, checker = 0, (1.0, ""), _ToleranceChecker(plan, evaluation, slack)
    for block in evaluation.blocks():
        got = full[block].astype(np.float64)
        with np.errstate(all="ignore"):
            expected, tolerance, excess = checker.check(got, block)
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


class _ToleranceChecker:
    """Checks each error against two limits: the worst case, and the error that is likely.

    The worst case allows for data in any order, so for a long k it could hide a lost block of
    products. The likely error is the statistical bound, plus the emulator's own error on this data.
    """

    def __init__(self, plan: Plan, evaluation: Evaluation, slack: float) -> None:
        self._plan, self._evaluation, self._slack = plan, evaluation, slack
        self._random_bound = random_error_bound(plan)

    def check(self, got: np.ndarray, block: Block) -> tuple[Any, Any, Any]:
        """The block's exact values, their tolerances, and each error divided by its tolerance."""
        plan, evaluation = self._plan, self._evaluation
        sums = evaluation.sums(block)
        worst_case = sum_error(plan, evaluation, block, sums)
        likely = np.fmin(worst_case, self._random_bound.error(evaluation.norms(block), sums))
        expected, tolerance = _expected(plan, evaluation, block, sums, likely)
        excess = self._excess(got, expected, tolerance)
        if excess.max() <= 1 or not (likely < worst_case).any():
            return expected, tolerance * self._slack, excess
        emulated_error = abs(self._emulated_result[block].astype(np.float64) - expected)
        is_near_unsplit = False
        if self._unsplit_result is not None:
            unsplit = self._unsplit_result[block].astype(np.float64)
            is_near_unsplit = self._excess(got, unsplit, tolerance) <= 1
            # Allow other split-K counts too, unless a narrow accumulator would hide lost blocks.
            if precision_of(plan).sums >= DType.F32.limits.nmant:
                emulated_error = np.maximum(emulated_error, abs(unsplit - expected))
        widest = _expected(plan, evaluation, block, sums, worst_case)[1]
        widened = np.fmin(tolerance + emulated_error, widest)
        excess = np.where(is_near_unsplit, 0.0, self._excess(got, expected, widened))
        return expected, widened * self._slack, excess

    def _excess(self, got: Any, expected: Any, tolerance: Any) -> Any:
        """Each error divided by its tolerance. An unexpected infinity or NaN gives infinity."""
        type_, tolerance = self._evaluation.type, tolerance * self._slack
        excess = np.nan_to_num(np.abs(got - expected) / tolerance, nan=np.inf, posinf=np.inf)
        nearest = stored(expected, type_)
        agree = (got == nearest) | (np.isnan(got) & np.isnan(nearest))
        if type_.is_float:
            if type_ == DType.F8_E4M3:  # e4m3 overflows to NaN
                got = np.where(np.isnan(got), expected * np.inf, got)
            # An overflow is right if the tolerance reaches the step after the largest value.
            largest = np.array(float(type_.limits.max))
            reach = self._evaluation.saturated(np.abs(expected) + tolerance)
            may_overflow = np.isinf(nearest) | (reach >= largest + spacing(largest, type_))
            agree |= may_overflow & (got == expected * np.inf)
        return np.where(agree | (np.isinf(tolerance) & np.isfinite(expected)), 0.0, excess)

    @cached_property
    def _emulated_result(self) -> np.ndarray:
        return self._emulate(self._plan)

    @cached_property
    def _unsplit_result(self) -> np.ndarray | None:
        """The result without split-K, for a tensor core that truncates. Its error differs."""
        plan, adder = self._plan, self._plan.arithmetic.dot.adder
        if adder is None or adder.final != "zero" or plan.strategy.split == "none":
            return None
        return self._emulate(replan(replace(plan, requested=Strategy(split_k=1)), plan.problem))

    def _emulate(self, plan: Plan) -> np.ndarray:
        """Run the plan on the emulator, without logging it or writing to the user's arrays."""
        arrays = dict(self._evaluation.arrays)
        outputs = output_names(plan.problem.attrs.dynamic_scale is not None)
        arrays |= {name: arrays[name].copy() for name in outputs if name in arrays}
        return emulator_runner(plan, check=False)(arrays)


def _rank(tensor: Any) -> int:
    return int(tensor.ndim if hasattr(tensor, "ndim") else np.ndim(tensor))


def _expected(
    plan: Plan, evaluation: Evaluation, block: Block, sums: np.ndarray, error: Any
) -> tuple[Any, Any]:
    """The exact results, and the tolerance of each if its sum may be off by `error`."""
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
