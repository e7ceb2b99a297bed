"""What the planners of fused attention share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from emugpu.planning.aten.card import Card
from emugpu.plans.attention_plan import AttentionPlan
from emugpu.plans.dot import Dot, matrix_dot
from emugpu.plans.evidence import Hazard
from emugpu.problem.attention import Attention
from emugpu.problem.strided import Strided

SIXTEEN_BITS = ("f16", "bf16")
SCALE_NOT_POSITIVE = Hazard(
    "scale not positive",
    "the kernel masks and takes the maximum before it scales, which can give NaN",
    library="PyTorch",
)


def dot_for(problem: Attention, card: Card) -> Dot | None:
    inputs = "tf32" if problem.query.type == "f32" else problem.query.type
    return None if card.device.unit == "none" else matrix_dot(card.device.unit, inputs, inputs)


def result_in_order(problem: Attention, innermost_first: Iterable[int], size: int = 0) -> Strided:
    """A dense result, whose rows have room for `size` features if that is more than they hold."""
    shape, strides, stride = problem.result_shape, [0] * 4, 1
    for axis in innermost_first:
        strides[axis] = stride
        stride *= max(shape[axis], size) if axis == 3 else shape[axis]
    return Strided(problem.query.type, shape, tuple(strides))


def result_like_query(problem: Attention) -> Strided:
    """A dense result with the query's order of axes. A broadcast axis goes outermost."""
    strides = problem.query.strides
    outer = sorted((2, 1, 0), key=lambda axis: (strides[axis] == 0, strides[axis]))
    return result_in_order(problem, (3, *outer))


def with_defect(plan: AttentionPlan, hazard: Hazard) -> AttentionPlan:
    """Mark a plan that gives the intended result where the real kernel does not."""
    evidence = plan.evidence.weakened("assumed", f"the GPU's result is wrong: {hazard.name}")
    return replace(plan, evidence=evidence, hazards=(*plan.hazards, hazard))
