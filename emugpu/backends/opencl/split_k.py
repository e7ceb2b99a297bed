"""Which k indices each split-K partition of a tensor-core kernel sums."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.launches import round_up
from emugpu.plans.reduction import Level, Reduction
from emugpu.plans.reduction_program import Accumulate, program_of


class Partitions(NamedTuple):
    """The range of positions that each partition sums, and the k index at each position.

    In `gathered`, -1 stands for padding. It is empty if each position is its own k index.
    """

    ranges: list[tuple[int, int]]
    gathered: np.ndarray = np.zeros(0, np.int32)


def partitions_of(
    arithmetic: Arithmetic, k: int, split_k: Level | None, multiple: int
) -> Partitions:
    """Partitions must be gathered unless each is a range of k that begins at a `multiple`."""
    if split_k is None:
        return Partitions([(0, k)])
    order = program_of(replace(arithmetic, reduction=Reduction(k, (split_k,))), k)
    sums = [each for each in order.instructions if isinstance(each, Accumulate)]
    if order.k_indices is None and all(x.begin % multiple == 0 or x.begin == k for x in sums):
        return Partitions([(each.begin, each.end) for each in sums])
    listed = np.arange(k) if order.k_indices is None else order.k_indices
    ranges, padded, at = [], [], 0
    for begin, end, *_ in sums:
        padding = round_up(end - begin, multiple) - (end - begin)
        padded.append(np.pad(listed[begin:end], (0, padding), constant_values=-1))
        ranges.append((at, at + end - begin))
        at += end - begin + padding
    return Partitions(ranges, np.concatenate(padded))
