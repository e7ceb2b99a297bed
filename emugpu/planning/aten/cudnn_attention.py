"""cuDNN 9.19's three attention kernels, as their results and launches show them."""

from __future__ import annotations

import itertools
import random
from dataclasses import replace

import numpy as np

from emugpu.planning.aten.attention_common import (
    SCALE_NOT_POSITIVE,
    SIXTEEN_BITS,
    dot_for,
    result_like_query,
    with_defect,
)
from emugpu.planning.aten.card import Card
from emugpu.plans.attention_plan import LOG2_E, AttentionPlan, Finish, Parts, Softmax
from emugpu.plans.evidence import Hazard
from emugpu.plans.launches import ceil_div
from emugpu.problem.attention import Attention

_TILE = 128
_MOST_PARTS = 64
_HEADS_IN_A_WORK_GROUP = 16
_USUAL_WARP_ORDER = (2, 3, 0, 1)
# PyTorch turns a bool mask's False into -65504, in the inputs' type.
_MASKED_VALUES = {"f16": -65504.0, "bf16": -65536.0}
_RACE = "cuDNN's decoding over a long cache adds its warps' sums in an order that varies"
_HIDDEN_ROW = Hazard(
    "hidden row",
    "a query whose keys are all hidden by a bool mask gets an average of the values, not zeros",
    library="PyTorch",
)
_WIDE_MASK = Hazard(
    "f32 mask", "cuDNN misreads an f32 mask of 16-bit inputs, and returns NaN", library="PyTorch"
)


def fits(problem: Attention) -> bool:
    return (
        problem.query.type in SIXTEEN_BITS
        and all(size % 8 == 0 and size <= 256 for size in (problem.key_size, problem.value_size))
        and problem.keys > 1
        and (problem.mask is None or len(problem.mask.shape) in (2, 4))
    )


def plan(problem: Attention, card: Card, race_seed: int | None) -> AttentionPlan | None:
    dot = dot_for(problem, card)
    if dot is None:
        return None
    masked_value = _MASKED_VALUES[problem.query.type]
    found = AttentionPlan(
        problem,
        result_like_query(problem),
        card.device,
        "cudnn",
        dot,
        dot,
        _TILE,
        Softmax(problem.scale, LOG2_E, "ex2", "lanes", fuses_mask=True, masked_value=masked_value),
        Finish("rcp", "fused_max"),
        card.evidence,
    )
    if problem.queries == 1:
        found = _for_one_query(found, card.multiprocessors, race_seed)
    elif problem.mask is None:
        with np.errstate(all="ignore"):
            scale = float(np.float32(problem.scale) * np.float32(LOG2_E))
        found = replace(found, softmax=found.softmax._replace(scale=scale, to_base_two=1.0))

    if problem.mask is not None and problem.mask.type == "bool":
        found = replace(found, hidden_row_hazard=_HIDDEN_ROW)
    elif problem.mask is not None and problem.mask.type != problem.query.type:
        found = with_defect(found, _WIDE_MASK)
    return with_defect(found, SCALE_NOT_POSITIVE) if problem.scale < 0 else found


def _for_one_query(
    general: AttentionPlan, multiprocessors: int, race_seed: int | None
) -> AttentionPlan:
    problem, finish = general.problem, Finish("rcp", "fused_log")
    fits_one_wave = problem.batch * problem.heads <= multiprocessors
    if problem.keys <= (256 if fits_one_wave else 128):
        tile = 32 if problem.keys <= 32 else 64
        return replace(general, kernel="cudnn-short", tile=tile, finish=finish)
    order: tuple[int, ...] = _USUAL_WARP_ORDER
    if race_seed is not None:
        order = random.Random(race_seed).choice(list(itertools.permutations(order)))
    return replace(
        general,
        kernel="cudnn-long",
        softmax=general.softmax._replace(sum="warps", warp_order=order),
        finish=finish,
        accumulation="warps",
        parts=Parts(_part_count(problem, multiprocessors)),
        varies=_RACE,
    )


def _part_count(problem: Attention, multiprocessors: int) -> int:
    groups = problem.batch * problem.key_heads * ceil_div(problem.group, _HEADS_IN_A_WORK_GROUP)
    if problem.keys <= 4 * _TILE or 2 * groups > multiprocessors:
        return 1
    count = _MOST_PARTS
    while (_TILE - 1) * count >= problem.keys or groups * count >= 2 * multiprocessors:
        count //= 2
    return count
