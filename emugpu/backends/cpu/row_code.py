"""A row plan as the engine's instructions. `engine/row_records.pxd` has the same records."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from emugpu.plans.row_order import RowOrder

LOAD, APPLY, REDUCE, STORE, STORE_SCALED, STORE_DIVIDED, LOOK_UP = range(7)
CONSTANT, LOADED, IN_TILE, IN_BLOCK, PER_ROW, PER_COLUMN = range(6)
EACH_ELEMENT, EACH_ROW, EACH_COLUMN = range(3)


class Location(NamedTuple):
    storage: int
    operand: int = 0
    offset: int = 0


class Instruction(NamedTuple):
    code: int
    number: int = 0
    to: Location = Location(CONSTANT)
    sources: tuple[Location, ...] = ()


class Pass(NamedTuple):
    begin: int
    end: int
    covers: int
    reduction: int


class Reduction(NamedTuple):
    kind: int
    order: RowOrder
    offsets: int
    room: int
    result: int


@dataclass
class Code:
    """What `engine/row_records.pxd` calls a `Program`, without its layout.

    `fixed` has the operands that a run takes no address for: an input's values, or a row's offset.
    """

    instructions: list[Instruction] = field(default_factory=list)
    passes: list[Pass] = field(default_factory=list)
    reductions: list[Reduction] = field(default_factory=list)
    constants: list[int] = field(default_factory=list)
    fixed: dict[int, int | bytes] = field(default_factory=dict)
    tiles_words: int = 0
    block_words: int = 0
    partials_offset: int = 0
    most_threads: int = 1
