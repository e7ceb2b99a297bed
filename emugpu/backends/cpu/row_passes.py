"""Divides a row plan's steps into passes over a block, and gives each register its memory.

A pass ends at a reduction. A register that a later pass reads is kept for the whole block, but an
input is simply loaded again. Every other register takes one tile, which is reused when it is dead.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple, get_args

from emugpu.backends.cpu import row_code as codes
from emugpu.backends.cpu.engine.row_steps import STEP_NUMBERS, STEP_OPERANDS
from emugpu.backends.cpu.row_code import Code, Instruction, Location, Pass, Reduction
from emugpu.backends.cpu.row_fusion import find_scaled
from emugpu.backends.cpu.row_layout import Layout
from emugpu.plans.launches import ceil_div
from emugpu.plans.row_order import RowOrder
from emugpu.plans.row_plan import Apply, Constant, Load, Reduce, ReductionKind, RowPlan, Statistic

_KINDS = get_args(ReductionKind)
_PLANES = {"squared_deviations": 1, "count": 2}
_LINE_WORDS = 16
_WORK_PER_THREAD = 1 << 17  # elements times instructions: about 20 microseconds


class _Item(NamedTuple):
    """An instruction over registers. `to` is None for a store."""

    code: int
    number: int
    to: int | None
    sources: tuple[int, ...]


class _Stage(NamedTuple):
    """What comes before a reduction, or before the end: first for each row, then each element."""

    per_row: list[_Item]
    per_element: list[_Item]


def look_up_code(plan: RowPlan) -> Code:
    threads = 4 * math.prod(plan.shape) // _WORK_PER_THREAD
    only_pass = Pass(0, 1, codes.EACH_ELEMENT, -1)
    return Code([Instruction(codes.LOOK_UP)], [only_pass], most_threads=threads)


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
        self._steps = list(plan.steps)
        self._locations: dict[int, Location] = {}
        self._operands: dict[int, int] = {}  # of the registers that are loads
        self._tile_words = _whole_lines(layout.tiling.tile_rows * layout.tiling.tile_columns)
        # The engine's own tile also expands a constant to one word for each row.
        self.code.tiles_words = max(self._tile_words, _whole_lines(layout.tiling.block_rows))
        self._free_tiles: list[int] = []
        stages = self._stages()
        self._add_stores(stages[-1])
        read_later = _drop_unread(stages)
        self._add_pass(self._conversions(), codes.EACH_COLUMN, set())
        for stage, later in zip(stages, read_later, strict=True):
            self._add_pass(stage.per_row, codes.EACH_ROW, set())
            self._add_pass(stage.per_element, codes.EACH_ELEMENT, later)
        rooms = [(3 if "welford" in _KINDS[r.kind] else 1) * r.room for r in self.code.reductions]
        self.code.partials_offset = self._for_each_row(max(rooms, default=0))
        work = math.prod(plan.shape) * len(self.code.instructions)
        self.code.most_threads = work // _WORK_PER_THREAD

    def _stages(self) -> list[_Stage]:
        stages = [_Stage([], [])]
        for register, step in enumerate(self._steps):
            if isinstance(step, Constant):
                self._add_constant(register)
            elif isinstance(step, Load):
                self._operands[register] = len(self._plan.stores) + len(self._operands)
                if step.values is not None:
                    self.code.fixed[self._operands[register]] = step.values
            elif isinstance(step, Statistic):
                shift = _PLANES[step.name] * self._layout.tiling.block_rows
                offset = self._locations[step.source].offset + shift
                self._locations[register] = Location(codes.PER_ROW, 0, offset)
            elif isinstance(step, Reduce):
                self._locations[register] = Location(codes.PER_ROW, 0, self._for_each_row(3))
                item = _Item(codes.REDUCE, len(stages) - 1, register, (step.source,))
                stages[-1].per_element.append(item)
                stages.append(_Stage([], []))
            else:
                self._add_apply(register, step, stages[-1])
        return stages

    def _add_constant(self, register: int) -> None:
        step = self._steps[register]
        assert isinstance(step, Constant)
        self._locations[register] = Location(codes.CONSTANT, 0, len(self.code.constants))
        self.code.constants.append(step.bits)

    def _add_apply(self, register: int, step: Apply, stage: _Stage) -> None:
        if len(step.sources) != STEP_OPERANDS[step.name]:
            raise ValueError(f"{step.name} takes {STEP_OPERANDS[step.name]} operands")
        item = _Item(codes.APPLY, STEP_NUMBERS[step.name], register, step.sources)
        if self._is_per_row(step.sources):
            self._locations[register] = Location(codes.PER_ROW, 0, self._for_each_row(1))
            stage.per_row.append(item)
        else:
            stage.per_element.append(item)

    def _add_stores(self, stage: _Stage) -> None:
        for operand, store in enumerate(self._plan.stores):
            item = _Item(codes.STORE, operand, None, (store.source,))
            if self._is_per_row(item.sources):
                stage.per_row.append(item)
                continue
            if self._layout.has_long_lines(operand) and (
                scaled := find_scaled(self._steps, store.source, self._locations)
            ):
                code = codes.STORE_DIVIDED if scaled.divides else codes.STORE_SCALED
                item = _Item(code, operand, None, scaled.sources)
            stage.per_element.append(item)
        for register in range(len(self._plan.steps), len(self._steps)):
            self._add_constant(register)

    def _conversions(self) -> list[_Item]:
        """Convert a norm's weights, which are the same for all rows, only once in each thread."""
        items = []
        for register, operand in self._operands.items():
            if self._layout.is_worth_converting_once(operand):
                offset = self._in_block(self._layout.columns)
                self._locations[register] = Location(codes.PER_COLUMN, 0, offset)
                items.append(_Item(codes.APPLY, STEP_NUMBERS["copy"], register, (register,)))
        return items

    def _is_per_row(self, registers: tuple[int, ...]) -> bool:
        known = [self._locations[each].storage for each in registers if each in self._locations]
        return len(known) == len(registers) and codes.PER_ROW in known

    def _add_pass(self, items: list[_Item], covers: int, read_later: set[int]) -> None:
        if not items:
            return
        instructions, begin = self.code.instructions, len(self.code.instructions)
        reads = Counter(each for item in items for each in item.sources)
        tiles: dict[int, Location] = {}
        for item in items:
            for source in item.sources:
                is_ready = source in tiles or (source in self._locations and source != item.to)
                if not is_ready:
                    operand = self._operands[source]
                    tiles[source] = Location(codes.LOADED, operand, self._take_tile())
                    instructions.append(Instruction(codes.LOAD, operand, tiles[source]))
            sources = tuple(tiles.get(each) or self._locations[each] for each in item.sources)
            reads.subtract(item.sources)
            dead = [tiles[each] for each in set(item.sources) if each in tiles and not reads[each]]
            # A step may overwrite a source, unless that is a load, whose lines may share words.
            self._free_tiles += [each.offset for each in dead if each.storage == codes.IN_TILE]
            to = self._destination(item.to, tiles, read_later)
            self._free_tiles += [each.offset for each in dead if each.storage == codes.LOADED]
            instructions.append(Instruction(item.code, item.number, to, sources))
        last = items[-1]
        if last.code == codes.REDUCE and last.to is not None:
            self._add_reduction(last.to)
        reduction = last.number if last.code == codes.REDUCE else -1
        self.code.passes.append(Pass(begin, len(instructions), covers, reduction))

    def _destination(self, to: int | None, tiles: dict[int, Location], later: set[int]) -> Location:
        if to is None:
            return Location(codes.CONSTANT)
        if to in later and to not in self._locations:
            offset = self._for_each_row(self._layout.columns)
            self._locations[to] = Location(codes.IN_BLOCK, 0, offset)
        if to in self._locations:
            return self._locations[to]
        tiles[to] = Location(codes.IN_TILE, 0, self._take_tile())
        return tiles[to]

    def _add_reduction(self, register: int) -> None:
        step = self._steps[register]
        assert isinstance(step, Reduce)
        if step.kind == "welford_reciprocal" and step.order.edges:
            raise ValueError("welford_reciprocal takes no order with edges")
        earlier = sum(each.order.edges is not None for each in self.code.reductions)
        offsets = len(self._plan.stores) + len(self._operands) + earlier
        if step.order.edges:
            self.code.fixed[offsets] = step.order.edges.offset
        kind, result = _KINDS.index(step.kind), self._locations[register].offset
        self.code.reductions.append(Reduction(kind, step.order, offsets, _room(step.order), result))

    def _take_tile(self) -> int:
        if self._free_tiles:
            return self._free_tiles.pop()
        self.code.tiles_words += self._tile_words
        return self.code.tiles_words - self._tile_words

    def _for_each_row(self, words: int) -> int:
        return self._in_block(words * self._layout.tiling.block_rows)

    def _in_block(self, words: int) -> int:
        offset = self.code.block_words
        self.code.block_words += _whole_lines(words)
        return offset


def _drop_unread(stages: list[_Stage]) -> list[set[int]]:
    """Remove the steps that a store has taken over. Returns what is read after each stage."""
    read: set[int] = set()
    read_later = []
    for stage in reversed(stages):
        read_later.append(set(read))
        for items in reversed(stage):
            for index in reversed(range(len(items))):
                if items[index].code == codes.APPLY and items[index].to not in read:
                    del items[index]
                else:
                    read.update(items[index].sources)
    return read_later[::-1]


def _whole_lines(words: int) -> int:
    return ceil_div(words, _LINE_WORDS) * _LINE_WORDS
