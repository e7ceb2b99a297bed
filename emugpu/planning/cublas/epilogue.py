"""What follows cuBLAS's sum: scales, alpha, the bias and beta, with the roundings of an H100."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from emugpu.planning.epilogue import finishing_steps
from emugpu.planning.scaling import has_varying_params, scale_steps
from emugpu.plans.arithmetic import Step
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem


def epilogue_steps(problem: Problem, scales: list[str], is_split: bool) -> list[Step]:
    """The steps after a float or converted sum. `scales` are those that multiply it whole."""
    steps = _scaling(scale_steps(problem, reversed(scales)))
    if problem.bias is not None:
        steps = _adding_bias(steps, problem)
    rest = finishing_steps(problem, fp8_store="saturate")
    alpha = problem.attrs.output_scale
    if not steps and (alpha is None or alpha.value is not None):
        scaled = alpha is not None
        following = rest[scaled:]
        if following and following[0].op == "sum" and following[0].beta == 0:
            factor = rest[0].alpha if scaled else 1.0
            return _adding_old(factor, following[0].alpha, problem, is_split) + following[1:]
    return (steps + rest) if is_split else _with_positive_zero(steps + rest, problem)


def _adding_bias(scaling: list[Step], problem: Problem) -> list[Step]:
    """The kernels for f32 fuse alpha's multiplication with the addition."""
    if problem.src.type == DType.F32 and len(scaling) == 1 and scaling[0].operand is None:
        return [Step("fused_scale", "bias", alpha=scaling[0].alpha, beta=1.0)]
    return [*scaling, Step("add", "bias")]


def _with_positive_zero(steps: list[Step], problem: Problem) -> list[Step]:
    """A kernel with one scale and nothing to add computes `fma(scale, sum, +0)`."""
    if not steps or steps[0].op != "mul" or (steps[0].operand is None and steps[0].alpha > 0):
        return steps
    if has_varying_params(problem):
        return steps
    return [replace(steps[0], op="mul_add_zero"), *steps[1:]]


def _scaling(steps: list[Step]) -> list[Step]:
    """Two single scales are multiplied together first."""
    if len(steps) < 2 or steps[0].operand or steps[1].operand:
        return steps
    with np.errstate(all="ignore"):
        both = np.float32(steps[0].alpha) * np.float32(steps[1].alpha)
    return [replace(steps[0], alpha=float(both))]


def _adding_old(alpha: float, beta: float, problem: Problem, is_split: bool) -> list[Step]:
    """`alpha * sum + beta * dst`, which three kinds of kernel round in three ways."""
    scaled, dst = [Step("mul", alpha=alpha)] * (alpha != 1), problem.dst.type
    if is_split:
        return [*scaled, Step("fused_sum", "dst", alpha=beta)]
    if beta == 1 and dst in (DType.F16, DType.BF16):  # the store itself adds, in dst's type
        return [*scaled, Step(f"round_{dst}"), Step("sum", "dst", alpha=1.0)]
    return [Step("fused_scale", "dst", alpha=alpha, beta=beta)]
