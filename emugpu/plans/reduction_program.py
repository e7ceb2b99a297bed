"""A reduction's levels, spelled out as the instructions that every back end follows.

They work on a stack of sums, one stack for each output, and leave the finished sum on it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from emugpu.errors import Unsupported
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.reduction import Level, Region
from emugpu.problem.dtypes import DType

MAX_PARTS = 2**20

_Terms = Any  # a range, or an array once parts interleave


class Accumulate(NamedTuple):
    """Push the sum of the terms at positions `begin` to `end` of `ReductionProgram.terms`.

    It starts from the arithmetic's `start` if it `starts`, and otherwise from +0.
    """

    begin: int
    end: int
    starts: bool


class Init(NamedTuple):
    """Push what the level's parts are added onto, in `type`: +0, the old dst or nothing.

    For floats, nothing is -0, since adding that changes no value.
    """

    level: Level
    type: DType


class Combine(NamedTuple):
    """Pop the sum of `part`, of type `part_type`, and add it to the top as `level` says.

    The top has type `type`. Scales are read at `term`, counted from the k block's first.
    """

    level: Level
    part_type: DType
    type: DType
    k: int
    part: int


Instruction = Accumulate | Init | Combine


@dataclass(frozen=True, eq=False)
class ReductionProgram:
    """`terms` lists a k block's terms as the chains take them; it is None if they ascend."""

    instructions: tuple[Instruction, ...]
    k_indices: np.ndarray | None

    @property
    def depth(self) -> int:
        """The most sums that the stack holds at once."""
        return max(accumulate(-1 if isinstance(each, Combine) else 1 for each in self.instructions))


def program_of(
    arithmetic: Arithmetic, size_k: int, region: Region | None = None
) -> ReductionProgram:
    """The instructions for a k block of `size_k` terms, in `region` or else outside exceptions."""
    reduction = arithmetic.reduction
    box = region and (region.batch.start, region.rows.start, region.columns.start)
    instructions: list[Instruction] = []
    chains: list[_Terms] = []
    position, started = 0, False

    def spell(terms: _Terms, levels: Sequence[Level]) -> None:
        nonlocal position, started
        if not levels:
            starts = not started and (terms[0] == 0 if len(terms) else size_k == 0)
            instructions.append(Accumulate(position, position + len(terms), bool(starts)))
            chains.append(terms)
            position, started = position + len(terms), started or bool(starts)
            _check_count(len(chains))
            return
        level = levels[0]
        type_, part_type = _type_of(levels, arithmetic), _type_of(levels[1:], arithmetic)
        instructions.append(Init(level, type_))
        parts = list(enumerate(_parts(terms, level)))
        if level.race != "none" and reduction.race_seed is not None:
            fixed, salt = int(level.race == "after_first"), (reduction.race_seed, box, position)
            parts[fixed:] = sorted(parts[fixed:], key=lambda part: _shuffled(salt, part[0]))
        for number, part in parts:
            spell(part, levels[1:])
            term = int(part[0]) if len(part) else 0
            instructions.append(Combine(level, part_type, type_, term, number))

    spell(range(size_k), reduction.levels if region is None else region.levels)
    return ReductionProgram(tuple(instructions), _listed(chains))


def _type_of(levels: Sequence[Level], arithmetic: Arithmetic) -> DType:
    return next((each.type for each in levels if each.type is not None), arithmetic.accumulator)


def _parts(terms: _Terms, level: Level) -> Iterator[_Terms]:
    """Each part's terms. One part without terms stands for all such: a second +0 adds nothing."""
    size = len(terms)
    if level.cuts is not None:
        edges = (0, *(cut for cut in level.cuts if 0 < cut < size), size)
        yield from (terms[begin:end] for begin, end in pairwise(edges))
        return
    chunk = level.chunk or round_up(max(ceil_div(size, level.parts or 1), 1), level.multiple)
    chunks = ceil_div(size, chunk)
    parts = level.parts or max(chunks, 1)
    _check_count(min(parts, chunks))
    if chunks <= parts:
        yield from (terms[at * chunk : (at + 1) * chunk] for at in range(min(parts, chunks + 1)))
        return
    listed, within = _as_array(terms), np.arange(chunk)
    for part in range(parts):
        positions = (np.arange(part * chunk, size, parts * chunk)[:, None] + within).ravel()
        yield listed[positions[positions < size]]


def _check_count(parts: int) -> None:
    if parts > MAX_PARTS:
        raise Unsupported(f"k is cut into over {MAX_PARTS:,} parts; use fewer, or longer groups")


def _shuffled(salt: object, part: int) -> bytes:
    """A sort key that is the same on every machine and in every release of NumPy."""
    return hashlib.sha256(repr((salt, part)).encode()).digest()


def _as_array(terms: _Terms) -> np.ndarray:
    return np.arange(terms.start, terms.stop) if isinstance(terms, range) else np.asarray(terms)


def _listed(chains: list[_Terms]) -> np.ndarray | None:
    taken = [terms for terms in chains if len(terms)]
    runs = all(isinstance(terms, range) for terms in taken)
    if runs and all(one.stop == other.start for one, other in pairwise(taken)):
        return None
    return np.concatenate([_as_array(terms) for terms in taken]).astype(np.int64)
