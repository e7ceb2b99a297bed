"""Plans `scatter_add` and `index_add`, whose kernels add with atomic instructions."""

from __future__ import annotations

import math

from emugpu.planning.aten.arithmetic import rounded_number
from emugpu.plans.line_plans import Dim, ScatterPlan, lines_along
from emugpu.problem.strided import Strided

REPEATED_INDEX = "an index repeats, and the order of the GPU's atomic additions depends on timing"


def plan_scatter_add(
    target: Strided, dim: int, index: Strided, source: Strided, alpha: float = 1
) -> ScatterPlan:
    """Any of the tensors may have no dimensions in place of one of size 1."""
    target, index, source = (_with_a_dimension(each) for each in (target, index, source))
    strides = list(target.strides)
    indexed, strides[dim] = Dim(target.shape[dim], (strides[dim],)), 0
    lines = lines_along(-1, index.shape, strides, index.strides, source.strides)
    size, alpha = math.prod(target.shape), rounded_number(alpha, target.type)
    is_f32 = target.type == "f32"
    return ScatterPlan(target.type, lines, indexed, size, alpha, is_f32, in_pairs=not is_f32)


def plan_index_add(
    target: Strided, dim: int, index: Strided, source: Strided, alpha: float
) -> ScatterPlan:
    source = _with_a_dimension(source)
    strides = [0] * len(source.shape)
    strides[dim] = _with_a_dimension(index).strides[0]
    spread = Strided(index.type, source.shape, tuple(strides))
    return plan_scatter_add(target, dim, spread, source, alpha)


def _with_a_dimension(tensor: Strided) -> Strided:
    return tensor if tensor.shape else tensor._replace(shape=(1,), strides=(1,))
