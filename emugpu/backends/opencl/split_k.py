"""Which k indices each split-K partition of a tensor-core kernel sums."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.dot import Dot
from emugpu.plans.launches import round_up
from emugpu.plans.opencl_kernel import instruction_terms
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
    """Partitions must be gathered unless each is a range of k that begins at a `multiple`, and
    that needs no zeros among its products."""
    levels, dot = (split_k,) if split_k else (), arithmetic.dot
    reduction = Reduction(k, levels, first_tile=arithmetic.reduction.first_tile)
    order = program_of(replace(arithmetic, reduction=reduction), k)
    sums = [each for each in order.instructions if isinstance(each, Accumulate)]
    has_zeros = dot.terms < instruction_terms(dot) or any(each.head for each in sums)
    is_aligned = all(each.begin % multiple == 0 or each.begin == k for each in sums)
    if order.k_indices is None and is_aligned and not has_zeros:
        return Partitions([(each.begin, each.end) for each in sums])
    listed = np.arange(k) if order.k_indices is None else order.k_indices
    ranges, padded, at = [], [], 0
    for each in sums:
        pieces = (listed[piece.start : piece.stop] for piece in each.pieces)
        indices = np.concatenate([_in_instructions(piece, dot) for piece in pieces])
        ranges.append((at, at + indices.size))
        padded.append(_padded(indices, multiple))
        at += padded[-1].size
    return Partitions(ranges, np.concatenate(padded))


def _in_instructions(indices: np.ndarray, dot: Dot) -> np.ndarray:
    """Each `dot.terms` of the indices, padded to one instruction of the tensor cores."""
    rows = _padded(indices, dot.terms).reshape(-1, dot.terms)
    return _padded(rows, instruction_terms(dot)).ravel()


def _padded(indices: np.ndarray, multiple: int) -> np.ndarray:
    """With the last dim rounded up to a `multiple`."""
    *outer, size = indices.shape
    found = np.full((*outer, round_up(size, multiple)), -1)
    found[..., :size] = indices
    return found
