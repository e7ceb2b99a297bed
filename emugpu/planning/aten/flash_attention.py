"""FlashAttention-2, as PyTorch 2.11 launches it."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from emugpu.planning.aten.attention_common import (
    SCALE_NOT_POSITIVE,
    SIXTEEN_BITS,
    dot_for,
    result_in_order,
    result_like_query,
    with_defect,
)
from emugpu.planning.aten.card import Card
from emugpu.plans.attention_plan import AttentionPlan, Finish, Parts, Softmax
from emugpu.plans.launches import ceil_div
from emugpu.problem.attention import Attention

_QUERIES_IN_A_PART = 64
_MOST_PARTS = 128


def fits(problem: Attention) -> bool:
    return (
        problem.query.type in SIXTEEN_BITS
        and problem.key_size == problem.value_size <= 256
        and problem.mask is None
        and not (problem.is_causal and problem.queries != problem.keys)
    )


def plan(problem: Attention, card: Card) -> AttentionPlan | None:
    dot = dot_for(problem, card)
    if dot is None:
        return None
    size = 8 * ceil_div(problem.key_size, 8)  # PyTorch pads the operands, and slices the result
    is_padded = size != problem.key_size
    with np.errstate(all="ignore"):
        magnitude = abs(float(np.float32(problem.scale)))
    # The kernel scales after it takes the maximum, which is right only for a positive factor.
    sign, late_scale = float(np.sign(problem.scale)), magnitude * math.log2(math.e)
    found = AttentionPlan(
        problem,
        result_in_order(problem, (3, 2, 1, 0), size) if is_padded else result_like_query(problem),
        card.device,
        "flash",
        dot,
        dot,
        128 if size <= 64 else 64,
        Softmax(sign, 1.0, "exp2", "running", late_scale=late_scale or 1.0),
        Finish("exact", "fused_max", max_scale=magnitude),
        card.evidence,
        backwards=True,
    )
    tile = 256 if size <= 64 else 128 if size <= 128 else 64
    count = _part_count(problem, ceil_div(problem.keys, tile), 2 * card.multiprocessors)
    if count > 1:
        found = replace(found, tile=tile, parts=Parts(count, "logsumexp", _merge_threads(size)))
    return with_defect(found, SCALE_NOT_POSITIVE) if problem.scale <= 0 else found


def _part_count(problem: Attention, tiles: int, resident: int) -> int:
    """The fewest parts that fill the waves of `resident` work-groups nearly as well as any."""
    if problem.queries == 1:  # the heads that share keys stand in for queries
        groups = problem.batch * problem.key_heads * ceil_div(problem.group, _QUERIES_IN_A_PART)
    else:
        groups = problem.batch * problem.heads * ceil_div(problem.queries, _QUERIES_IN_A_PART)
    if groups >= 0.8 * resident:
        return 1
    fills = {}
    for count in range(1, min(_MOST_PARTS, tiles, resident) + 1):
        if count == 1 or ceil_div(tiles, count) != ceil_div(tiles, count - 1):
            waves = np.float32(groups * count) / np.float32(resident)
            fills[count] = float(waves / np.ceil(waves))
    enough = 0.85 * max(fills.values())
    return next(count for count, fill in fills.items() if fill >= enough)


def _merge_threads(size: int) -> int:
    if size <= 32 or 64 < size <= 96:
        return 8
    return 16 if size <= 64 or 128 < size <= 192 else 32
