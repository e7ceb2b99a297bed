"""The shapes of a survey: the grid of common models, and seeded random ones all around it.

They are rows of a table with the columns of `Shape`, and with types and layouts by their numbers.
Only integers are drawn, so that a seed gives the same shapes on every machine.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from emugpu.devices.survey_grid import (
    BLOCKS,
    FINE_BLOCKS,
    GRID_TYPES,
    MODEL_WIDTHS,
    MOST_ELEMENTS,
    OUTPUT_WIDTHS,
    Block,
)
from emugpu.devices.survey_shape import LAYOUTS, TYPES, Shape, cannot_be_split, dense_pitches

_HELD_OUT = 40  # one random shape in so many only tests the trees
_FP8, _DRAWN_AT_ONCE = TYPES.index("f8_e4m3"), 2**19


class Shapes(NamedTuple):
    table: np.ndarray
    is_held_out: np.ndarray


def as_shape(row: list[int]) -> Shape:
    return Shape(TYPES[row[0]], LAYOUTS[row[1]], bool(row[2]), *row[3:])


def as_row(shape: Shape) -> list[int]:
    return [TYPES.index(shape.type), LAYOUTS.index(shape.layout), *shape[2:]]


def surveyed_shapes(
    types: Collection[str], random_shapes: int, seed: int, listed: Collection[Shape]
) -> Shapes:
    """Distinct shapes, sorted so that neighbours tend to run the same kernel, which packs well."""
    fixed = [_block(type_, block) for type_ in GRID_TYPES for block in BLOCKS]
    fixed.append(np.array([as_row(each) for each in listed], np.int32).reshape(-1, 7))
    state, starts = np.random.RandomState(seed), range(0, random_shapes, _DRAWN_AT_ONCE)
    drawn = [_Draws(state, min(random_shapes - at, _DRAWN_AT_ONCE)).shapes() for at in starts]
    table = np.concatenate(fixed + drawn)
    is_drawn = np.arange(len(table)) >= sum(map(len, fixed))
    is_held_out = is_drawn & (np.arange(len(table)) % _HELD_OUT == 0)

    type_, layout, has_bias, batch, m, k, n = table.T
    form = (type_ * 4 + layout) * 2 + has_bias
    sizes = batch.astype(np.int64) << 32 | k, n.astype(np.int64) << 32 | m
    order = np.lexsort((*sizes[::-1], form))  # stable, so a repeat of the grid comes second
    order = order[np.append(True, np.diff(table[order], axis=0).any(axis=1))]
    order = order[np.isin(type_[order], [TYPES.index(each) for each in types])]
    order = order[_elements(table[order]) <= MOST_ELEMENTS]

    # Random shapes follow the grid, in cells of like alignment and magnitude.
    cell = np.zeros(len(table), np.int64)
    for key in (batch > 1, (k | n) % 8 > 0, *(np.frexp(each)[1] for each in (m, n))):
        cell = cell * 32 + key
    order = order[np.lexsort(((cell[order] + 1) * is_drawn[order], form[order]))]
    return _with_fine_blocks(Shapes(table[order], is_held_out[order]), types)


def _with_fine_blocks(shapes: Shapes, types: Collection[str]) -> Shapes:
    """The shapes, and then the rest of `FINE_BLOCKS`. Those that they share are not held out."""
    (table, is_held_out), keys = shapes, _size_keys(shapes.table)
    parts = [table]
    for type_, block in (each for each in FINE_BLOCKS if each[0] in types):
        rows = _block(type_, block)
        has_bias, *sizes = rows[:, 2:].T.astype(np.int64)
        shape = Shape(type_, block.layout, has_bias > 0, *sizes)
        may_split = ~cannot_be_split(shape, dense_pitches(shape))
        rows = rows[may_split & (_elements(rows) <= MOST_ELEMENTS)]
        rows = rows[np.argsort(_size_keys(rows))]
        is_alike = (table[:, 0] == TYPES.index(type_)) & (
            table[:, 1] == LAYOUTS.index(block.layout)
        )
        alike = np.flatnonzero(is_alike)
        found = np.intersect1d(keys[alike], _size_keys(rows), return_indices=True)
        is_held_out[alike[found[1]]] = False
        parts.append(np.delete(rows, found[2], axis=0))
    table = np.concatenate(parts)
    return Shapes(table, np.pad(is_held_out, (0, len(table) - len(is_held_out))))


def _size_keys(table: np.ndarray) -> np.ndarray:
    """One number for each shape's bias, batch, k, n and m. Sizes beyond the grid's are capped."""
    keys = table[:, 2].astype(np.int64)
    for column, bits in ((3, 8), (5, 18), (6, 18), (4, 18)):
        keys = keys << bits | np.minimum(table[:, column], 2**bits - 1)
    return keys


def _elements(table: np.ndarray) -> np.ndarray:
    batch, m, k, n = table[:, 3:].T.astype(np.int64)
    return np.asarray(batch * np.maximum(np.maximum(m * k, k * n), m * n))


def _block(type_: str, block: Block) -> np.ndarray:
    rows = (0,) if isinstance(block.m, str) else block.m
    values = [TYPES.index(type_)], [LAYOUTS.index(block.layout)], *block[1:3], rows, *block[4:]
    columns = [each.ravel() for each in np.meshgrid(*map(list, values))]
    if isinstance(block.m, str):
        columns[Shape._fields.index("m")] = columns[Shape._fields.index(block.m)]
    return np.stack(columns, axis=1, dtype=np.int32)


class _Draws:
    """Each method gives one value for each of `count` shapes."""

    def __init__(self, state: np.random.RandomState, count: int) -> None:
        self._state, self._count = state, count

    def shapes(self) -> np.ndarray:
        type_ = self._mix(*zip((27, 24, 23, 22, 4), range(len(TYPES)), strict=True))
        layout = self._mix(*zip((44, 33, 18, 5), range(len(LAYOUTS)), strict=True))
        kinds = self._layer(layout), self._model_layer(layout), self._long_k(), self._batch(layout)
        batch, m, k, n = self._mix(*zip((44, 22, 14, 20), map(np.array, kinds), strict=True))
        has_bias = (self._below(100) < np.where(layout < 2, 42, 10)) & (batch == 1)

        # PyTorch multiplies fp8 only in this form.
        is_fp8 = type_ == _FP8
        layout, batch = np.where(is_fp8, 0, layout), np.where(is_fp8, 1, batch)
        k, n = (np.where(is_fp8, -(-each // 16) * 16, each) for each in (k, n))
        return np.stack([type_, layout, has_bias, batch, m, k, n], axis=1, dtype=np.int32)

    def _layer(self, layout: np.ndarray) -> tuple[Any, ...]:
        return self._by_layout(layout, self._width(), self._width())

    def _model_layer(self, layout: np.ndarray) -> tuple[Any, ...]:
        return self._by_layout(layout, self._one_of(MODEL_WIDTHS), self._one_of(OUTPUT_WIDTHS))

    def _by_layout(self, layout: np.ndarray, inputs: Any, outputs: Any) -> tuple[Any, ...]:
        """With a transposed src, k counts the tokens, as in the gradient of the weights."""
        tokens = self._mix(
            (10, 1), (68, self._log(1, 10)), (14, 8 * self._log(0, 9)), (8, self._log(10, 15))
        )
        is_gradient = (layout >= 2) & (self._below(100) < 80)
        m, k = np.where(is_gradient, (inputs, tokens), (tokens, inputs))
        return np.ones_like(m), m, k, outputs

    def _long_k(self) -> tuple[Any, ...]:
        """Aligned products with a long k and few tiles, whose split-K varies the most."""
        m = self._mix((6, 1), (64, self._log(1, 10)), (30, 8 * self._log(0, 8)))
        k, n = (
            self._mix((1, 8 * self._log(low, high)), (1, 64 * self._log(low - 3, high - 3)))
            for low, high in ((8, 12), (3, 10))
        )
        return np.ones_like(m), m, k, n

    def _batch(self, layout: np.ndarray) -> tuple[Any, ...]:
        """Batched products, most of them like attention's."""
        batch = self._mix((3, self._log(1, 10)), (4, 2 * self._log(0, 6)), (3, 8 * self._log(0, 5)))
        sizes = 64, 128, 16 * self._log(1, 4), 8 * self._log(0, 6), self._log(0, 10)
        size = self._mix(*zip((2, 2, 3, 1, 2), sizes, strict=True))
        keys = self._mix((8, self._log(1, 13)), (2, 8 * self._log(0, 11)))
        m = self._mix((4, 1), (4, keys), (2, self._log(1, 11)))
        return batch, m, *np.where(layout == 0, (size, keys), (keys, size))

    def _width(self) -> np.ndarray:
        return self._mix(
            (20, self._one_of(MODEL_WIDTHS)),
            (24, 64 * self._log(0, 9)),
            (26, 8 * self._log(0, 11)),
            (28, self._log(0, 14)),
            (2, self._log(14, 18)),
        )

    def _below(self, high: int) -> np.ndarray:
        return self._state.randint(high, size=self._count, dtype=np.int64)

    def _one_of(self, values: tuple[int, ...]) -> np.ndarray:
        return np.asarray(np.take(values, self._below(len(values))))

    def _log(self, low: int, high: int) -> np.ndarray:
        """From 2**low to below 2**high, with each octave equally likely."""
        octave = 1 << low + self._below(high - low)
        return np.asarray(octave + self._below(2**high) % octave)

    def _mix(self, *weighted: tuple[int, Any]) -> np.ndarray:
        weights, options = zip(*weighted, strict=True)
        chosen = np.repeat(np.arange(len(weights)), weights)[self._below(sum(weights))]
        return np.asarray(np.choose(chosen, options))
