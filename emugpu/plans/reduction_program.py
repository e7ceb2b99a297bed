"""A reduction's levels, flattened into the instructions that every back end follows.

The instructions work on a stack of partial sums for each output, and leave the finished sum on it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from emugpu.errors import Unsupported
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.reduction import Level, Region
from emugpu.problem.dtypes import DType

MAX_PARTS = 2**20

_Indices = Any  # a range, or an array if partitions are interleaved


class Accumulate(NamedTuple):
    """Push the sum of the products at positions `begin` to `end` of `ReductionProgram.k_indices`.

    If `starts` is set, the sum starts from the arithmetic's `start` operand, and otherwise from +0.
    The first `head` products, and then the rest, are each padded with zeros to whole instructions.
    """

    begin: int
    end: int
    starts: bool
    head: int = 0

    @property
    def pieces(self) -> list[range]:
        """The ranges of positions that each begin a new instruction."""
        middle = self.begin + self.head
        return [range(self.begin, middle)] * bool(self.head) + [range(middle, self.end)]


class Init(NamedTuple):
    """Push the value onto which a level adds its partial sums: +0, an operand or nothing.

    For floats, "nothing" is -0, since adding -0 changes no value.
    """

    level: Level
    type: DType


class Combine(NamedTuple):
    """Pop the partial sum of partition `part`, and add it to the new top as `level` says.

    `part_type` and `type` are the types of the two. Scales are read at index `k` of the k block.
    """

    level: Level
    part_type: DType
    type: DType
    k: int
    part: int


Instruction = Accumulate | Init | Combine


@dataclass(frozen=True, eq=False)
class ReductionProgram:
    """`k_indices` is the order in which a k block is summed, or None if it is ascending."""

    instructions: tuple[Instruction, ...]
    k_indices: np.ndarray | None

    @property
    def depth(self) -> int:
        """The most sums that the stack holds at once."""
        return max(accumulate(-1 if isinstance(each, Combine) else 1 for each in self.instructions))


def program_of(
    arithmetic: Arithmetic, size_k: int, region: Region | None = None
) -> ReductionProgram:
    """The program for a k block of `size_k`, with the levels of `region` or else the usual ones."""
    reduction = arithmetic.reduction
    box = region and (region.batch.start, region.rows.start, region.columns.start)
    instructions: list[Instruction] = []
    accumulations: list[_Indices] = []
    position = 0

    def flatten(indices: _Indices, levels: Sequence[Level]) -> None:
        nonlocal position
        starts = bool(indices[0] == 0 if len(indices) else size_k == 0)
        if not levels:
            head = len(indices) % reduction.first_tile
            head *= head % arithmetic.dot.terms != 0 and head != len(indices)
            instructions.append(Accumulate(position, position + len(indices), starts, head))
            accumulations.append(indices)
            position += len(indices)
            _check_count(len(accumulations))
            return
        level = levels[0]
        type_, part_type = _type_of(levels, arithmetic), _type_of(levels[1:], arithmetic)
        if level.onto == "bias" and not starts:
            level = replace(level, onto="nothing")
        instructions.append(Init(level, type_))
        parts = list(enumerate(_parts(indices, level)))
        if level.race != "none" and reduction.race_seed is not None:
            fixed, salt = int(level.race == "after_first"), (reduction.race_seed, box, position)
            parts[fixed:] = sorted(parts[fixed:], key=lambda part: _shuffled(salt, part[0]))
        later = level if level.beta == 1 else replace(level, beta=1.0)
        for place, (number, part) in enumerate(parts):
            flatten(part, levels[1:])
            first_k = int(part[0]) if len(part) else 0
            instructions.append(
                Combine(later if place else level, part_type, type_, first_k, number)
            )

    flatten(range(size_k), reduction.levels if region is None else region.levels)
    return ReductionProgram(tuple(instructions), _listed(accumulations))


def _type_of(levels: Sequence[Level], arithmetic: Arithmetic) -> DType:
    return next((each.type for each in levels if each.type is not None), arithmetic.accumulator)


def _parts(indices: _Indices, level: Level) -> Iterator[_Indices]:
    """Each partition's k indices. Only one empty partition is given: a second +0 adds nothing."""
    size = len(indices)
    if level.cuts is not None:
        edges = (0, *(cut for cut in level.cuts if cut < size), size)
        yield from (indices[begin:end] for begin, end in pairwise(edges))
        return
    chunk = level.chunk or round_up(max(ceil_div(size, level.parts or 1), 1), level.multiple)
    unroll, step, least = level.remainder or (1, 1, 0)
    if tail := size if size < least else size % unroll:
        starts = (*range(0, size - tail, chunk), *range(size - tail, size, step))
        yield from (indices[begin:end] for begin, end in pairwise((*starts, size)))
        return
    chunks = ceil_div(size, chunk)
    parts = level.parts or max(chunks, 1)
    _check_count(min(parts, chunks))
    if chunks <= parts:
        yield from (indices[at * chunk : (at + 1) * chunk] for at in range(min(parts, chunks + 1)))
        return
    listed, within = _as_array(indices), np.arange(chunk)
    for part in range(parts):
        positions = (np.arange(part * chunk, size, parts * chunk)[:, None] + within).ravel()
        yield listed[positions[positions < size]]


def _check_count(parts: int) -> None:
    if parts > MAX_PARTS:
        raise Unsupported(f"k is split into over {MAX_PARTS:,} parts; use fewer, or longer groups")


def _shuffled(salt: object, part: int) -> bytes:
    """A sort key that is the same on every machine and in every release of NumPy."""
    return hashlib.sha256(repr((salt, part)).encode()).digest()


def _as_array(indices: _Indices) -> np.ndarray:
    return (
        np.arange(indices.start, indices.stop)
        if isinstance(indices, range)
        else np.asarray(indices)
    )


def _listed(accumulations: list[_Indices]) -> np.ndarray | None:
    """All the accumulations' k indices in order, or None if they simply ascend."""
    taken = [indices for indices in accumulations if len(indices)]
    runs = all(isinstance(indices, range) for indices in taken)
    if runs and all(one.stop == other.start for one, other in pairwise(taken)):
        return None
    return np.concatenate([_as_array(indices) for indices in taken]).astype(np.int64)
