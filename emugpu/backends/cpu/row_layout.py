"""Merges a row plan's dimensions, and cuts its rows into blocks and tiles.

`engine/row_records.pxd` defines these words. Nothing here changes any bit of a result.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from emugpu.backends.cpu.engine.isa import TYPE_NUMBERS
from emugpu.plans.launches import ceil_div
from emugpu.plans.row_plan import Load, Reduce, RowPlan, Store

_TILE_WORDS = 2048  # Three such registers fit in any L1 cache.
_BLOCK_WORDS = 1 << 15  # A block's rows stay in L2 between passes.
_SHORT_ROW = 32
_MOST_LANES = 512
_TYPE_NUMBERS = {**TYPE_NUMBERS, "s16": -1, "s64": -2, "f64": -3}
_F32 = TYPE_NUMBERS["f32"]


class Dim(NamedTuple):
    size: int
    strides: tuple[int, ...]  # in bytes, for each operand


class Operand(NamedTuple):
    type: int
    row_stride: int
    outer_strides: list[int]
    column_strides: list[int]


class Tiling(NamedTuple):
    block_rows: int
    span_columns: int
    tile_rows: int
    tile_columns: int


class Layout(NamedTuple):
    """Blocks are cut from one kept dimension, of `rows`. The other kept dimensions are *outer*.

    The operands are the stores, the loads, and the offsets of each reduction that has edges.
    """

    across: bool
    rows: int
    columns: int
    tiling: Tiling
    outer_sizes: list[int]
    column_sizes: list[int]
    operands: list[Operand]

    def has_long_lines(self, operand: int) -> bool:
        """Whether each line of a tile is contiguous in that operand, and is worth its own call."""
        type, _, _, strides = self.operands[operand]
        is_contiguous = strides == [4 if type == _F32 else 2]
        return is_contiguous and not self.across and self.tiling.tile_columns >= _SHORT_ROW

    def is_worth_converting_once(self, operand: int) -> bool:
        """Whether an input is not f32, is the same in several rows, and fits in the cache."""
        type, row_stride, outer_strides, column_strides = self.operands[operand]
        is_repeated = self.rows > self.tiling.tile_rows and not any([row_stride, *outer_strides])
        fits = _SHORT_ROW <= self.columns <= min(self.tiling.span_columns, _BLOCK_WORDS)
        return type != _F32 and is_repeated and any(column_strides) and fits and not self.across


def lay_out(plan: RowPlan) -> Layout:
    reductions = [step for step in plan.steps if isinstance(step, Reduce)]
    arrays: list[Load | Store] = [*plan.stores, *(s for s in plan.steps if isinstance(s, Load))]
    strides = [[_itemsize(each.type) * stride for stride in each.strides] for each in arrays]
    strides += [[*r.order.edges.strides, *[0] * plan.row_dims] for r in reductions if r.order.edges]
    dims = [Dim(size, tuple(each)) for size, *each in zip(plan.shape, *strides, strict=True)][::-1]
    single = Dim(1, (0,) * len(strides))
    if reductions:
        source = len(plan.stores)
        columns = _merged(dims[: plan.row_dims]) or [single]
        kept = _merged(sorted(dims[plan.row_dims :], key=lambda dim: abs(dim.strides[source])))
    else:
        kept = _merged(sorted(dims, key=lambda dim: abs(dim.strides[0]))) or [single]
        columns = [kept.pop(0)]
    length = math.prod(dim.size for dim in columns)
    rows = kept.pop(_block_dim(kept, columns[0], length)) if kept else single
    if reductions:
        across = _runs_across(reductions, rows, columns[0], length, source)
        tiling = _tile_reductions(reductions, rows.size, length, across)
    else:
        across = length < 8 and rows.size >= _SHORT_ROW
        tiling = _tile_elementwise(rows, columns[0], across)
    types = [_TYPE_NUMBERS[each.type] for each in arrays] + [0] * (len(strides) - len(arrays))
    operands = [
        Operand(
            type, rows.strides[i], [d.strides[i] for d in kept], [d.strides[i] for d in columns]
        )
        for i, type in enumerate(types)
    ]
    outer_sizes, column_sizes = [dim.size for dim in kept], [dim.size for dim in columns]
    return Layout(across, rows.size, length, tiling, outer_sizes, column_sizes, operands)


def _itemsize(type: str) -> int:
    return int(type.lstrip("bfsu")) // 8


def _merged(dims: list[Dim]) -> list[Dim]:
    """The same elements in the same order, in as few dimensions as can be. The fastest is first."""
    merged: list[Dim] = []
    for dim in dims:
        if dim.size == 1:
            continue
        if merged and dim.strides == tuple(merged[-1].size * each for each in merged[-1].strides):
            merged[-1] = Dim(merged[-1].size * dim.size, merged[-1].strides)
        else:
            merged.append(dim)
    return merged


def _is_transposed(rows: Dim, columns: Dim) -> bool:
    """Whether some operand's rows are closer together than its columns."""
    return any(0 < abs(r) < abs(c) for r, c in zip(rows.strides, columns.strides, strict=True))


def _block_dim(kept: list[Dim], columns: Dim, length: int) -> int:
    """The first kept dimension that makes blocks of a useful size, or else the largest."""
    useful = [index for index, dim in enumerate(kept) if dim.size * length >= _TILE_WORDS // 8]
    transposed = [index for index in useful if _is_transposed(kept[index], columns)]
    return (transposed or useful or [kept.index(max(kept))])[0]


def _runs_across(reductions: list[Reduce], rows: Dim, columns: Dim, length: int, at: int) -> bool:
    """Whether the vector lanes are rows. `at` is the operand whose layout decides."""
    if rows.size == 1 or any(each.order.run > 1 or each.order.edges for each in reductions):
        return False
    is_short = length < _SHORT_ROW and rows.size >= 8
    return is_short or abs(rows.strides[at]) < abs(columns.strides[at])


def _tile_reductions(reductions: list[Reduce], rows: int, length: int, across: bool) -> Tiling:
    partials = max(each.order.partials for each in reductions)
    if across:
        most = min(max(_BLOCK_WORDS // partials, 128), _MOST_LANES)
        if len(reductions) > 1:  # Whole rows may be kept between them.
            most = min(most, max(_BLOCK_WORDS // length, 64))
        lanes = _even_share(rows, most, 16)
        return Tiling(lanes, length, lanes, min(length, _TILE_WORDS // lanes))
    tile_rows = min(rows, max(1, _TILE_WORDS // length))
    # Several rows share the fixed cost of each join, if their partial results stay in L1.
    wanted = min(_BLOCK_WORDS // length, _TILE_WORDS // partials, 16)
    block_rows = min(rows, max(1, wanted // tile_rows) * tile_rows)
    return Tiling(block_rows, length, tile_rows, min(length, _TILE_WORDS))


def _tile_elementwise(rows: Dim, columns: Dim, across: bool) -> Tiling:
    if _is_transposed(rows, columns) and not across:
        widest = _TILE_WORDS // min(rows.size, 32)
    else:
        widest = _TILE_WORDS
    tile_columns = _even_share(columns.size, widest, 32)
    tile_rows = min(rows.size, max(1, _TILE_WORDS // tile_columns))
    return Tiling(tile_rows, min(columns.size, 8 * tile_columns), tile_rows, tile_columns)


def _even_share(size: int, most: int, multiple: int) -> int:
    """The length of about equal parts, none of which is much longer than `most`."""
    share = ceil_div(size, ceil_div(size, most))
    return min(size, ceil_div(share, multiple) * multiple)
