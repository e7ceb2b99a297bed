"""A reduction as the tensor-core kernels carry it out: parts of k, and chunks within each part."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.order import Chain, order_of
from emugpu.plans.reduction import Level, Reduction
from emugpu.problem.dtypes import DType


class Cuts(NamedTuple):
    """Work-groups share the parts of `outer`. One of them adds up the chunks of `inner`."""

    outer: Level | None
    inner: Level | None

    def count_parts(self, k: int) -> int:
        outer = self.outer or Level()
        return len(outer.cuts) + 1 if outer.cuts else outer.parts or ceil_div(k, outer.chunk or k)


class Parts(NamedTuple):
    """Each part's range of positions, and the term at each position: -1 for padding.

    `terms` is None if each position is its own term.
    """

    ranges: list[tuple[int, int]]
    terms: np.ndarray | None


def cuts_of(arithmetic: Arithmetic, k: int) -> Cuts | None:
    """None if the reduction has any other form."""
    reduction = arithmetic.reduction
    levels = list(reduction.levels)
    if reduction.exceptions or not 0 < k <= reduction.block_k:
        return None
    if levels and (arithmetic.start or arithmetic.accumulator != DType.F32):
        return None
    if not all(map(_adds_in_f32, levels)) or (reduction.races and reduction.race_seed is not None):
        return None
    # Chunks no shorter than those around them cut nothing.
    while (
        len(levels) > 1 and _is_chunks(levels[-2]) and levels[-1] == Level(chunk=levels[-1].chunk)
    ):
        if (levels[-1].chunk or k) < (levels[-2].chunk or k):
            break
        levels.pop()
    panel = 4 * arithmetic.dot.terms
    fits = levels and _is_chunks(levels[-1]) and levels[-1].among == "thread"
    chunk = (levels[-1].chunk or 0) if fits else 0
    in_step = chunk and (chunk % panel == 0 or chunk in (panel // 2, panel // 4))
    inner = levels.pop() if in_step else None
    if len(levels) > 1 or any(level.scales for level in levels):
        return None
    return Cuts(levels[0] if levels else None, inner)


def parts_of(arithmetic: Arithmetic, k: int, outer: Level | None, multiple: int) -> Parts:
    """Parts are gathered unless they are runs of k that begin at a `multiple`."""
    if outer is None:
        return Parts([(0, k)], None)
    order = order_of(replace(arithmetic, reduction=Reduction(k, (outer,))), k)
    chains = [each for each in order.instructions if isinstance(each, Chain)]
    if order.terms is None and all(x.begin % multiple == 0 or x.begin == k for x in chains):
        return Parts([(each.begin, each.end) for each in chains], None)
    listed = np.arange(k) if order.terms is None else order.terms
    ranges, pieces, at = [], [], 0
    for begin, end, _ in chains:
        padding = round_up(end - begin, multiple) - (end - begin)
        pieces.append(np.pad(listed[begin:end], (0, padding), constant_values=-1))
        ranges.append((at, at + end - begin))
        at += end - begin + padding
    return Parts(ranges, np.concatenate(pieces))


def _adds_in_f32(level: Level) -> bool:
    return {level.type, level.stored_as} <= {None, DType.F32} and level.onto != "dst"


def _is_chunks(level: Level) -> bool:
    return level.chunk is not None and level.parts is None and level.cuts is None
