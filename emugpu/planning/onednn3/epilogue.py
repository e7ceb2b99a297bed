"""The epilogues of oneDNN 3.13: that of its generated kernels, and those written in OpenCL C."""

from __future__ import annotations

from dataclasses import replace

from emugpu.planning.epilogue import finishing_steps
from emugpu.planning.scaling import INPUT_SCALES, given, is_grouped, scale_steps
from emugpu.plans.arithmetic import Step
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem

_OWN_INSTRUCTIONS = {
    *("min", "max", "hardsigmoid", "hardswish", "exp", "log", "elu", "logistic", "swish"),
    *("tanh", "soft_relu", "mish", "gelu_tanh", "gelu_erf", "pow"),
}
"""The steps that a generated kernel computes as `numerics/xe_eltwise.h` does."""
_COMPILED = {
    *("exp", "logistic", "swish", "gelu_tanh", "gelu_erf", "linear", "hardsigmoid", "hardswish"),
    "min",
}
"""Those that a kernel in OpenCL C computes as `numerics/igc_eltwise.h` does."""


def epilogue_scales(problem: Problem) -> tuple[str, ...]:
    """The scales that multiply the finished sum."""
    return tuple(x for x in INPUT_SCALES if given(problem, x) and not is_grouped(problem, x))


def generated_steps(problem: Problem) -> list[Step]:
    """One f32 operation a step: the scales, the bias, the post-ops, and dst's scale and type."""
    steps = scale_steps(problem, epilogue_scales(problem)) + _bias(problem)
    steps += finishing_steps(problem, fused_sum=True, reciprocals=True)
    return [_generated(step) for step in steps]


def second_pass_steps(problem: Problem) -> list[Step]:
    """Those of the kernel `gemm_post_ops`, which multiplies the two scales together first."""
    names = epilogue_scales(problem)
    steps = scale_steps(problem, names)
    if len(names) == 2:
        steps = [Step("mul_scaled", "weights_scale", alpha_from=("src_scale",))]
    return [*steps, *_bias(problem), *map(_compiled, finishing_steps(problem, fused_sum=True))]


def reference_steps(problem: Problem) -> list[Step]:
    """Those of the reference kernel, which adds 0 for a missing zero point, and so loses -0."""
    steps = [*_bias(problem), *map(_compiled, finishing_steps(problem, fused_sum=True))]
    return steps + [Step("add")] * bool(steps and problem.attrs.dst_zero_point is None)


def after_integers(
    problem: Problem, steps: list[Step], is_compiled: bool
) -> tuple[list[Step], bool]:
    """The steps for an s32 sum, and whether dst gets that sum's bits.

    A generated kernel adds a lone zero point as an integer, and a second pass an integer bias.
    """
    dst, attrs, exact = problem.dst.type, problem.attrs, []
    if is_compiled:
        is_whole = problem.bias is not None and not problem.bias.type.is_float and not dst.is_float
        if is_whole and not epilogue_scales(problem):
            exact, steps = [Step("add_s32", "bias")], steps[1:]
    elif len(steps) == 1 and attrs.dst_zero_point is not None and dst != DType.BF16:
        exact, steps = [Step("add_s32", "dst_zero_point")], []
    if not steps and not is_compiled and dst == DType.S32:
        return exact, True
    return [*exact, Step("from_s32"), *steps], False


def _bias(problem: Problem) -> list[Step]:
    return [Step("add", "bias")] * (problem.bias is not None)


def _generated(step: Step) -> Step:
    if step.op == "logsigmoid":
        return Step("xe_soft_relu", alpha=-1.0)
    if step.op == "linear" and not step.beta:
        return replace(step, op="mul")
    if step.op in _OWN_INSTRUCTIONS or (step.op == "relu" and not step.alpha):
        return replace(step, op=f"xe_{step.op}")
    return step


def _compiled(step: Step) -> Step:
    """The step in OpenCL C. There, a relu multiplies even by a slope of 0, and so gives -0."""
    if step.op in _COMPILED:
        return replace(step, op=f"igc_{step.op}")
    return replace(step, op={"relu": "prelu", "max": "xe_max"}.get(step.op, step.op))
