"""cuBLAS's epilogue: scales, alpha, the bias and beta, with the roundings measured on an H100."""

from __future__ import annotations

from dataclasses import replace

from emugpu.planning.epilogue import finishing_steps
from emugpu.planning.scaling import has_varying_params, scale_steps
from emugpu.plans.arithmetic import Step
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem


def epilogue_steps(
    problem: Problem, scales: list[str], is_split: bool, beta: str = "by_split"
) -> list[Step]:
    """The epilogue of a float or converted sum. `scales` are those that multiply the whole sum.

    `beta` is that field of the kernel's order.
    """
    steps = scale_steps(problem, reversed(scales))
    if len(steps) == 2 and steps[0].alpha_from and steps[1].alpha_from:
        # Two scalar scales are multiplied together first.
        steps = [Step("mul", alpha_from=steps[0].alpha_from + steps[1].alpha_from)]
    if problem.bias is not None:
        steps = _adding_bias(steps, problem)
    rest = finishing_steps(problem, fp8_store="saturate")
    alpha = problem.attrs.output_scale
    if not steps and (alpha is None or alpha.scalar):
        scaling, following = (rest[:1], rest[1:]) if alpha else ([], rest)
        if following and following[0].op == "sum" and following[0].beta == 0:
            form = "fused_beta" if is_split and beta == "by_split" else beta
            return _adding_old_dst(scaling, following[0].alpha, problem, form) + following[1:]
    return (steps + rest) if is_split else _with_positive_zero(steps + rest, problem)


def _adding_bias(scaling: list[Step], problem: Problem) -> list[Step]:
    """The kernels for f32 compute `alpha * sum + bias` with one FMA."""
    if problem.src.type == DType.F32 and len(scaling) == 1 and scaling[0].alpha_from:
        return [Step("fused_scale", "bias", beta=1.0, alpha_from=scaling[0].alpha_from)]
    return [*scaling, Step("add", "bias")]


def _with_positive_zero(steps: list[Step], problem: Problem) -> list[Step]:
    """A kernel with one scale and nothing to add computes `fma(scale, sum, +0)`."""
    if not steps or steps[0].op != "mul" or has_varying_params(problem):
        return steps
    return [replace(steps[0], op="mul_add_zero"), *steps[1:]]


def _adding_old_dst(scaling: list[Step], beta: float, problem: Problem, form: str) -> list[Step]:
    """`alpha * sum + beta * dst`, which three kinds of kernel round in three ways."""
    dst = problem.dst.type
    if form == "fused_beta":
        return [*scaling, Step("fused_sum", "dst", alpha=beta)]
    if form == "by_split" and beta == 1 and dst in (DType.F16, DType.BF16):
        # The store itself adds, in dst's type.
        return [*scaling, Step(f"round_{dst}"), Step("sum", "dst", alpha=1.0)]
    alpha_from = scaling[0].alpha_from if scaling else ()
    return [Step("fused_scale", "dst", alpha=1.0, beta=beta, alpha_from=alpha_from)]
