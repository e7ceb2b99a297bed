"""PyTorch's memory-efficient attention, which is built on CUTLASS."""

from __future__ import annotations

from dataclasses import replace

from emugpu.planning.aten.attention_common import dot_for, result_in_order, with_defect
from emugpu.planning.aten.card import Card
from emugpu.plans.attention_plan import LOG2_E, AttentionPlan, Finish, Softmax
from emugpu.plans.evidence import Hazard
from emugpu.problem.attention import Attention

_MOST_TERMS = 8
_WIDE_MASK = Hazard(
    "f32 mask",
    "the memory-efficient kernel refuses an f32 mask of 16-bit inputs",
    library="PyTorch",
)


def fits(problem: Attention) -> bool:
    multiple = 4 if problem.query.type == "f32" else 8
    return problem.key_size % multiple == problem.value_size % multiple == 0 and problem.group == 1


def plan(problem: Attention, card: Card) -> AttentionPlan | None:
    dot = dot_for(problem, card)
    if dot is None or dot.adder is None:
        return None
    dot = replace(dot, adder=replace(dot.adder, terms=min(dot.terms, _MOST_TERMS)))
    size = max(problem.key_size, problem.value_size)
    is_wide = size > 128  # the output no longer fits in registers
    found = AttentionPlan(
        problem,
        result_in_order(problem, (3, 1, 2, 0)),
        card.device,
        "efficient-wide" if is_wide else "efficient",
        dot,
        dot,
        64 if size <= 64 else 128,
        Softmax(problem.scale, LOG2_E, "exp2", "whole"),
        Finish("exact", "natural", empty_logsumexp=0.0),
        card.evidence,
        accumulation="tiles" if is_wide else "chain",
    )
    if problem.mask is not None and problem.mask.type not in ("bool", problem.query.type):
        return with_defect(found, _WIDE_MASK)
    return found
