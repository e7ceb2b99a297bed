"""Which k indices each split-K partition of a tensor-core kernel sums."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.launches import round_up
from emugpu.plans.reduction import Level, Reduction
from emugpu.plans.reduction_program import Accumulate, program_of


class Parts(NamedTuple):
    """Each part's range of positions, and the term at each position: -1 for padding.

    `terms` is None if each position is its own term.
    """

    ranges: list[tuple[int, int]]
    terms: np.ndarray | None


def parts_of(arithmetic: Arithmetic, k: int, outer: Level | None, multiple: int) -> Parts:
    """Parts are gathered unless they are runs of k that begin at a `multiple`."""
    if outer is None:
        return Parts([(0, k)], None)
    order = program_of(replace(arithmetic, reduction=Reduction(k, (outer,))), k)
    chains = [each for each in order.instructions if isinstance(each, Accumulate)]
    if order.k_indices is None and all(x.begin % multiple == 0 or x.begin == k for x in chains):
        return Parts([(each.begin, each.end) for each in chains], None)
    listed = np.arange(k) if order.k_indices is None else order.k_indices
    ranges, pieces, at = [], [], 0
    for begin, end, _ in chains:
        padding = round_up(end - begin, multiple) - (end - begin)
        pieces.append(np.pad(listed[begin:end], (0, padding), constant_values=-1))
        ranges.append((at, at + end - begin))
        at += end - begin + padding
    return Parts(ranges, np.concatenate(pieces))
