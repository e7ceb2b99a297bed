"""Split-K: divides an order of summation among work-groups, and among the threads of each."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from emugpu.backends.cpu.engine.program import StoredProgram
from emugpu.plans.reduction_program import Accumulate, Combine, Init, ReductionProgram


class KSplit(NamedTuple):
    """One split of k, as ranges of an order's instructions. Each partition yields one partial sum.

    To combine those sums, run `before`, then each partition's `Combine`, then `after`.
    """

    before: range
    partitions: list[range]
    after: range

    @property
    def is_split(self) -> bool:
        return bool(self.before)


class Assignment(NamedTuple):
    """One work-group's share of k: partition number `partition` of the split among `groups`, which
    is split again among its `threads`."""

    order: ReductionProgram
    program: StoredProgram
    groups: KSplit
    partition: int
    threads: KSplit


def assignments_of(order: ReductionProgram, program: StoredProgram) -> list[Assignment]:
    """One assignment for each of the work-groups that compute the same outputs."""
    groups = split_among(order, range(len(order.instructions)), "groups")
    return [
        Assignment(order, program, groups, partition, split_among(order, span, "threads"))
        for partition, span in enumerate(groups.partitions)
    ]


def split_among(order: ReductionProgram, span: range, among: str) -> KSplit:
    """Find the split of k `among` "groups" or "threads". Without one, `span` is not split."""
    inner = span
    while isinstance(first := order.instructions[inner.start], Init):
        partitions = list(_partitions(order, inner))
        if first.level.among == among:
            before, after = range(span.start, inner.start + 1), range(inner.stop, span.stop)
            return KSplit(before, partitions, after)
        if len(partitions) > 1:
            break
        inner = partitions[0]
    return KSplit(range(0), [span], range(0))


def _partitions(order: ReductionProgram, span: range) -> Iterator[range]:
    """The instruction range of each partition of the level at `span`, without its `Combine`."""
    start, sums = span.start + 1, 0
    for index in span[1:]:
        sums += -1 if isinstance(order.instructions[index], Combine) else 1
        if sums == 0:
            yield range(start, index)
            start = index + 1


def panels_of(
    order: ReductionProgram, chain: Accumulate, depth: int, start_k: int
) -> Iterator[list[range]]:
    """Cut a sequential accumulation into k panels of `depth`, each given as a few ranges of k."""
    for positions in _panels(chain, depth):
        runs = _runs_of(order, positions)
        yield [range(start_k + run.start, start_k + run.stop, run.step) for run in runs]


def _runs_of(order: ReductionProgram, positions: range) -> Iterator[range]:
    """The k indices at some positions of one accumulation, as evenly spaced ranges."""
    if order.k_indices is None:
        yield positions
        return
    indices = order.k_indices[positions.start : positions.stop]
    gaps = np.diff(indices)
    step = int(gaps.min()) if gaps.size else 1
    for first, end in pairwise([0, *(np.flatnonzero(gaps != step) + 1).tolist(), len(indices)]):
        yield range(int(indices[first]), int(indices[end - 1]) + 1, step)


def panel_count(order: ReductionProgram, span: range, depth: int) -> int:
    chains = (order.instructions[index] for index in span)
    return sum(len(_panels(x, depth)) for x in chains if isinstance(x, Accumulate))


def _panels(chain: Accumulate, depth: int) -> list[range]:
    return [piece[at : at + depth] for piece in chain.pieces for at in range(0, len(piece), depth)]
