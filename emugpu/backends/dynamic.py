"""Dynamic dst scales, for any back end, as two ordinary plans.

A scale needs its whole group of results. So the back end first makes the results in f32; the
scales are then chosen, and the results divided and stored, on the CPU.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from emugpu.backends import cpu
from emugpu.planning import reference
from emugpu.plans.arithmetic import Arithmetic, Step
from emugpu.plans.dot import vector_dot
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Reduction
from emugpu.problem.attributes import Attributes
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem, beta_of
from emugpu.problem.tensor import TensorDesc

_Result = TypeVar("_Result")
_Run = Callable[[dict[str, Any]], _Result]

_OF_DST = ("dst", "dst_scale", "dst_zero_point", "old")


def load(plan: Plan, load_back_end: Callable[[Plan], _Run[_Result]]) -> _Run[_Result]:
    """The back end's function for the plan. With dynamic scales it also fills `dst_scale`."""
    problem = plan.problem
    if problem.attrs.dynamic_scale is None:
        return load_back_end(plan)
    cut = plan.arithmetic.steps.index(Step("mul_reciprocal", "dst_scale"))
    multiply, store = load_back_end(_unscaled(plan, cut)), cpu.load(_storing(plan, cut))

    def run(arrays: dict[str, Any]) -> _Result:
        results = np.zeros(problem.dst.shape, np.float32)
        if beta_of(problem):
            results[...] = arrays["dst"]
        others = {name: x for name, x in arrays.items() if name not in _OF_DST}
        outcome = multiply(others | {"dst": results})
        scales = arrays["dst_scale"]
        scales[...] = _scales(problem, results).reshape(scales.shape)
        store(arrays | {"src": results, "weights": results, "bias": results})
        return outcome

    return run


def _unscaled(plan: Plan, cut: int) -> Plan:
    problem = plan.problem
    attrs = replace(
        problem.attrs, dst_scale=None, dst_zero_point=None, dynamic_scale=None, rounding=None
    )
    return replace(
        plan,
        problem=replace(problem, dst=TensorDesc(problem.dst.shape, DType.F32), attrs=attrs),
        arithmetic=replace(plan.arithmetic, steps=plan.arithmetic.steps[:cut]),
    )


def _storing(plan: Plan, cut: int) -> Plan:
    """A product without terms, whose sums start from the results."""
    dst, attrs = plan.problem.dst, plan.problem.attrs
    *batch, rows, cols = dst.shape
    shapes = (*batch, rows, 0), (*batch, 0, cols), dst.shape
    src, weights, results = (TensorDesc(shape, DType.F32) for shape in shapes)
    kept = Attributes(
        dst_scale=attrs.dst_scale, dst_zero_point=attrs.dst_zero_point, rounding=attrs.rounding
    )
    empty = reference.plan(Problem(src, weights, dst, results, kept), plan.device, None)
    steps = plan.arithmetic.steps[cut:]
    return replace(empty, arithmetic=Arithmetic(vector_dot(DType.F32), Reduction(0), steps, "bias"))


def _scales(problem: Problem, results: np.ndarray) -> np.ndarray:
    param = problem.attrs.dst_scale
    assert param is not None
    top, type_ = np.abs(results), param.desc.type
    for axis, size in enumerate(results.shape):
        if param.group(axis) == 0:
            top = top.max(axis, keepdims=True, initial=0)
        elif param.group(axis) > 1 and size:
            top = np.maximum.reduceat(top, np.arange(0, size, param.group(axis)), axis)

    largest = np.float32(problem.dst.type.limits.max)
    with np.errstate(all="ignore"):
        if problem.attrs.dynamic_scale == "mx":
            powers = np.ldexp(1.0, np.frexp(top)[1] - np.frexp(largest)[1])
            scales = np.maximum(np.where(np.isfinite(top) & (top > 0), powers, top), 2.0**-127)
        else:
            scales = np.where(top == 0, 1, top / largest)
        within = np.clip(scales, type_.smallest, float(type_.limits.max))
        return np.asarray(within.astype(np.float32).astype(type_.numpy))
