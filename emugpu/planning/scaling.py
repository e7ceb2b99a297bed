"""Where scales are applied: to the inputs, to partial sums, or in the epilogue."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from emugpu.plans.arithmetic import Step, param_step
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.reduction import Level
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import varying_dims

INPUT_SCALES = ("src_scale", "weights_scale")
INPUT_ZERO_POINTS = ("src_zero_point", "weights_zero_point")


def given(problem: Problem, name: str) -> str | None:
    """`name` if the problem has that scale or zero point, and otherwise None."""
    return None if getattr(problem.attrs, name) is None else name


def has_varying_params(problem: Problem) -> bool:
    """Whether any scale or zero point has more than one value."""
    return any(varying_dims(param.desc) for param in problem.attrs.params().values())


def zero_point_obstacles(problem: Problem) -> Iterator[Obstacle]:
    """With inputs of up to 8 bits, the inputs and their zero points must all be integers."""
    if max(problem.src.type.bits, problem.weights.type.bits) > 8:
        return
    for param in (problem.attrs.src_zero_point, problem.attrs.weights_zero_point):
        types = (problem.src.type, problem.weights.type, param and param.desc.type)
        if param is not None and any(type_ and type_.is_float for type_ in types):
            yield Obstacle("zero points here need integers throughout", "drop the zero points")
            return


def is_grouped(problem: Problem, name: str) -> bool:
    """Whether a scale varies along k or has groups, so that the epilogue cannot apply it."""
    param = getattr(problem.attrs, name)
    return param is not None and (problem.attrs.group_along_k(name) > 0 or param.has_groups)


def scale_steps(problem: Problem, names: Iterable[str]) -> list[Step]:
    return [
        step for name in names for step in param_step("mul", name, getattr(problem.attrs, name))
    ]


def scaled_level(problem: Problem, names: tuple[str, ...], period: int = 0) -> Level:
    """A level that scales each group's sum, or each `period` of it, and adds that in f32."""
    chunk = math.gcd(period, *(problem.attrs.group_along_k(name) for name in names))
    if not chunk:
        return Level(parts=1, scales=names, type=DType.F32)
    return Level(chunk=chunk, scales=names, fused=bool(names), type=DType.F32, onto="zero")
