"""Divides a row plan's steps into passes over a block, and gives each register its memory.

A pass ends at a reduction. A register that a later pass reads is kept for the whole block, but an
input is simply loaded again. Every other register takes one tile, which is reused when it is dead.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from emugpu.backends.cpu.engine.row_steps import STEP_NUMBERS, STEP_OPERANDS
from emugpu.backends.cpu.row_layout import Layout
from emugpu.plans.launches import ceil_div
from emugpu.plans.row_order import RowOrder
from emugpu.plans.row_plan import (
    Apply,
    Constant,
    Load,
    Reduce,
    ReductionKind,
    RowPlan,
    Statistic,
)

LOAD, APPLY, REDUCE, STORE, LOOK_UP = range(5)
CONSTANT, LOADED, IN_TILE, IN_BLOCK, PER_ROW = range(5)
_KINDS = get_args(ReductionKind)
_PLANES = {"squared_deviations": 1, "count": 2}
_LINE_WORDS = 16
_WORK_PER_THREAD = 1 << 17  # elements times instructions: about 20 microseconds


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
    per_row: bool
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


class _Item(NamedTuple):
    """An instruction over registers. `to` is None for a store."""

    code: int
    number: int
    to: int | None
    sources: tuple[int, ...]


def look_up_code(plan: RowPlan) -> Code:
    threads = 4 * math.prod(plan.shape) // _WORK_PER_THREAD
    return Code([Instruction(LOOK_UP)], [Pass(0, 1, False, -1)], most_threads=threads)


def encode(plan: RowPlan, layout: Layout) -> Code:
    return _Encoder(plan, layout).code


def _room(order: RowOrder) -> int:
    """The most partial results that a row has at any level, with the empty ones."""
    size = most = order.partials
    for count, stride in order.joins:
        size = ceil_div(size, count * stride) * stride
        most = max(most, size * count)
    if size != 1:
        raise ValueError(f"the joins of {order} leave {size} results")
    return most


class _Encoder:
    def __init__(self, plan: RowPlan, layout: Layout) -> None:
        self.code, self._plan, self._layout = Code(), plan, layout
        self._locations: dict[int, Location] = {}
        self._loads: dict[int, _Item] = {}
        self._tile_words = layout.tiling.tile_rows * layout.tiling.tile_columns
        # The engine's own tile also expands a constant to one word for each row.
        self.code.tiles_words = _whole_lines(max(self._tile_words, layout.tiling.block_rows))
        self._free_tiles: list[int] = []
        stages = self._stages()
        for index, (per_row, per_element) in enumerate(stages):
            later = [item for _, items in stages[index + 1 :] for item in items]
            self._add_pass(per_row, True, set())
            self._add_pass(per_element, False, {each for item in later for each in item.sources})
        rooms = [(3 if "welford" in _KINDS[r.kind] else 1) * r.room for r in self.code.reductions]
        self.code.partials_offset = self._in_block(max(rooms, default=0))
        work = math.prod(plan.shape) * len(self.code.instructions)
        self.code.most_threads = work // _WORK_PER_THREAD

    def _stages(self) -> list[tuple[list[_Item], list[_Item]]]:
        """For each reduction, and the end: the steps before it for each row, and each element."""
        stages: list[tuple[list[_Item], list[_Item]]] = [([], [])]
        for register, step in enumerate(self._plan.steps):
            if isinstance(step, Constant):
                self._locations[register] = Location(CONSTANT, 0, len(self.code.constants))
                self.code.constants.append(step.bits)
            elif isinstance(step, Load):
                operand = len(self._plan.stores) + len(self._loads)
                self._loads[register] = _Item(LOAD, operand, register, ())
                if step.values is not None:
                    self.code.fixed[operand] = step.values
            elif isinstance(step, Statistic):
                shift = _PLANES[step.name] * self._layout.tiling.block_rows
                offset = self._locations[step.source].offset + shift
                self._locations[register] = Location(PER_ROW, 0, offset)
            elif isinstance(step, Reduce):
                self._locations[register] = Location(PER_ROW, 0, self._in_block(3))
                stages[-1][1].append(_Item(REDUCE, len(stages) - 1, register, (step.source,)))
                stages.append(([], []))
            else:
                self._place_apply(register, step, *stages[-1])
        for operand, store in enumerate(self._plan.stores):
            items = stages[-1][0 if self._is_per_row((store.source,)) else 1]
            items.append(_Item(STORE, operand, None, (store.source,)))
        return stages

    def _place_apply(
        self, register: int, step: Apply, per_row: list[_Item], per_element: list[_Item]
    ) -> None:
        if len(step.sources) != STEP_OPERANDS[step.name]:
            raise ValueError(f"{step.name} takes {STEP_OPERANDS[step.name]} operands")
        item = _Item(APPLY, STEP_NUMBERS[step.name], register, step.sources)
        if self._is_per_row(step.sources):
            self._locations[register] = Location(PER_ROW, 0, self._in_block(1))
            per_row.append(item)
        else:
            per_element.append(item)

    def _is_per_row(self, registers: tuple[int, ...]) -> bool:
        known = [self._locations[each].storage for each in registers if each in self._locations]
        return len(known) == len(registers) and PER_ROW in known

    def _add_pass(self, items: list[_Item], per_row: bool, read_later: set[int]) -> None:
        if not items:
            return
        instructions, begin = self.code.instructions, len(self.code.instructions)
        reads = Counter(each for item in items for each in item.sources)
        tiles: dict[int, Location] = {}
        for item in items:
            for source in item.sources:
                if source in self._loads and source not in tiles:
                    operand = self._loads[source].number
                    tiles[source] = Location(LOADED, operand, self._take_tile())
                    instructions.append(Instruction(LOAD, operand, tiles[source]))
            sources = tuple(tiles.get(each) or self._locations[each] for each in item.sources)
            reads.subtract(item.sources)
            dead = [tiles[each] for each in set(item.sources) if each in tiles and not reads[each]]
            # A step may overwrite a source, unless that is a load, whose lines may share words.
            self._free_tiles += [each.offset for each in dead if each.storage == IN_TILE]
            to = self._destination(item, tiles, read_later)
            self._free_tiles += [each.offset for each in dead if each.storage == LOADED]
            instructions.append(Instruction(item.code, item.number, to, sources))
        last = items[-1]
        if last.code == REDUCE and last.to is not None:
            self._add_reduction(last.to)
        reduction = last.number if last.code == REDUCE else -1
        self.code.passes.append(Pass(begin, len(instructions), per_row, reduction))

    def _destination(self, item: _Item, tiles: dict[int, Location], later: set[int]) -> Location:
        if item.to is None:
            return Location(CONSTANT)
        if item.to in self._locations:
            return self._locations[item.to]
        if item.to in later:
            self._locations[item.to] = Location(IN_BLOCK, 0, self._in_block(self._layout.columns))
            return self._locations[item.to]
        tiles[item.to] = Location(IN_TILE, 0, self._take_tile())
        return tiles[item.to]

    def _add_reduction(self, register: int) -> None:
        step = self._plan.steps[register]
        assert isinstance(step, Reduce)
        earlier = sum(each.order.edges is not None for each in self.code.reductions)
        offsets = len(self._plan.stores) + len(self._loads) + earlier
        if step.order.edges:
            self.code.fixed[offsets] = step.order.edges.offset
        kind, result = _KINDS.index(step.kind), self._locations[register].offset
        self.code.reductions.append(Reduction(kind, step.order, offsets, _room(step.order), result))

    def _take_tile(self) -> int:
        if self._free_tiles:
            return self._free_tiles.pop()
        offset = self.code.tiles_words
        self.code.tiles_words += _whole_lines(self._tile_words)
        return offset

    def _in_block(self, words_per_row: int) -> int:
        offset = self.code.block_words
        self.code.block_words += _whole_lines(words_per_row * self._layout.tiling.block_rows)
        return offset


def _whole_lines(words: int) -> int:
    return ceil_div(words, _LINE_WORDS) * _LINE_WORDS
