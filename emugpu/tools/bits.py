"""Comparing arrays bit for bit, and guard bands that show a write outside an array."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def as_bits(array: np.ndarray) -> np.ndarray:
    """A view of the elements' bit patterns, as unsigned integers."""
    return array.view(f"u{array.itemsize}")


def bits_differ(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """A mask of the elements whose bits differ. All NaNs count as equal."""
    with np.errstate(invalid="ignore"):
        return np.asarray((as_bits(one) != as_bits(other)) & ((one == one) | (other == other)))


class GuardedArray:
    """An `array` of the given shape and strides, inside a larger buffer that is full of `filling`.

    `filling` is a 0-d array of the elements' type. The buffer has `margin` extra elements before
    the array and after it. Strides count elements, and `span` is the array's extent in memory.
    """

    def __init__(
        self, shape: Sequence[int], strides: Sequence[int], filling: np.ndarray, margin: int
    ) -> None:
        reaches = [max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True)]
        self.span = 1 + sum(map(abs, reaches)) * all(shape)
        self._shape, self._strides, self._margin = shape, strides, margin
        self._first = margin + sum(-reach for reach in reaches if reach < 0) * all(shape)
        self._filling = as_bits(filling)
        self._buffer = np.full(self.span + 2 * margin, self._filling)
        self.array = self._view(self._buffer).view(filling.dtype)

    def stray_writes(self) -> np.ndarray:
        """The offsets, from the array's lowest address, of changed elements that lie outside it."""
        changed = self._buffer != self._filling
        self._view(changed)[...] = False
        return np.flatnonzero(changed) - self._margin

    def _view(self, buffer: np.ndarray) -> np.ndarray:
        strides = [stride * buffer.itemsize for stride in self._strides]
        return np.ndarray(self._shape, buffer.dtype, buffer, self._first * buffer.itemsize, strides)
