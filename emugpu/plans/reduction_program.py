"""A reduction's levels, flattened into the instructions that every back end follows.

The instructions work on a stack of partial sums for each output, and leave the finished sum on it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import starmap
from typing import NamedTuple

import numpy as np

from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.flatten import ACCUMULATE, COMBINE, flatten
from emugpu.plans.reduction import Level, Region
from emugpu.problem.dtypes import DType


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
    """`table` has a row for each instruction, as `flatten.pxd` describes. `k_indices` is the order
    in which a k block is summed, or None if it is ascending.

    `forms` has four instructions for each level, of which those in the table differ only in `k` and
    `part`: an `Init` and a `Combine`, each without `is_first` and then with it.
    """

    table: np.ndarray
    k_indices: np.ndarray | None
    forms: tuple[Init | Combine, ...]

    @property
    def depth(self) -> int:
        """The most sums that the stack holds at once."""
        return len(self.forms) // 4 + 1

    @cached_property
    def instructions(self) -> tuple[Instruction, ...]:
        return tuple(starmap(self._instruction, self.table.tolist()))

    def _instruction(self, kind: int, depth: int, is_first: int, *rest: int) -> Instruction:
        begin, end, head, k, part = rest
        if kind == ACCUMULATE:
            return Accumulate(begin, end, bool(is_first), head)
        form = self.forms[4 * depth + 2 * (kind == COMBINE) + is_first]
        return form._replace(k=k, part=part) if isinstance(form, Combine) else form


def program_of(
    arithmetic: Arithmetic, size_k: int, region: Region | None = None
) -> ReductionProgram:
    """The program for a k block of `size_k`, with the levels of `region` or else the usual ones."""
    reduction = arithmetic.reduction
    given = reduction.levels if region is None else region.levels
    levels = [each for level in given for each in _additions(level)]
    box = region and (region.batch.start, region.rows.start, region.columns.start)

    def arrival_order(level: Level, position: int, count: int) -> list[int]:
        fixed, salt = int(level.race == "after_first"), (reduction.race_seed, box, position)
        return [*range(fixed), *sorted(range(fixed, count), key=partial(_shuffled, salt))]

    shuffles = None if reduction.race_seed is None else arrival_order
    flat = flatten(levels, size_k, reduction.first_tile, arithmetic.dot.terms, shuffles)
    return ReductionProgram(*flat, _forms(levels, arithmetic.accumulator))


def _additions(level: Level) -> list[Level]:
    """A level with buffers adds buffers to the total, any inner ones to those, and partial sums."""
    if not level.has_buffers:
        return [level]
    inner = Level(
        scales=level.scales, fused=level.fused, stored_as=level.stored_as, type=level.type
    )
    between = [Level(type=level.type)] * len(level.inner_buffers)
    return [replace(level, scales=(), fused=False, stored_as=None), *between, inner]


def _forms(levels: Sequence[Level], accumulator: DType) -> tuple[Init | Combine, ...]:
    forms: list[Init | Combine] = []
    type_ = accumulator
    for level in reversed(levels):
        part_type, type_ = type_, level.type or type_
        without_bias = replace(level, onto="nothing") if level.onto == "bias" else level
        later = level if level.beta == 1 else replace(level, beta=1.0)
        inits = [Init(each, type_) for each in (without_bias, level)]
        forms[:0] = [*inits, *(Combine(each, part_type, type_, 0, 0) for each in (later, level))]
    return tuple(forms)


def _shuffled(salt: object, part: int) -> bytes:
    """A sort key that is the same on every machine and in every release of NumPy."""
    return hashlib.sha256(repr((salt, part)).encode()).digest()
