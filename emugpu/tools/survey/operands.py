"""Operands on which a wrong order of summation changes even a 16-bit result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from emugpu.devices.survey_shape import Shape, input_type, output_type
from emugpu.problem.dtypes import DType
from emugpu.tools.bits import as_bits

_OUTPUTS, _LEAST_OUTPUTS, _MOST_TRIALS = 64, 32, 6


Product = Callable[[Shape, np.ndarray, np.ndarray, "np.ndarray | None"], np.ndarray]
"""Multiplies src by the weights on a card, and adds any bias. They have a batch dim only if the
shape's batch is above 1."""


class Operands(NamedTuple):
    """A few rows of src and columns of the weights, which repeat to fill a shape."""

    src: np.ndarray
    weights: np.ndarray
    bias: np.ndarray | None

    def filling(self, shape: Shape) -> Operands:
        """The operands of `shape`, in its layout."""
        src = _repeated(self.src, shape.m, shape.batch, shape.layout[0] == "k")
        weights = _repeated(self.weights.T, shape.n, shape.batch, shape.layout[1] == "k")
        bias = None if self.bias is None else np.resize(self.bias, shape.n)
        return Operands(src, weights.swapaxes(-1, -2), bias)


class Corner(NamedTuple):
    """The first rows and columns of a card's result, and the operands that decide them."""

    operands: Operands
    result: np.ndarray


def corners_of(shape: Shape, product: Product) -> list[Corner] | None:
    """The card's results on revealing operands, or None if its outputs differ in their order.

    Rows and columns repeat, so with one order for all outputs, a corner gives the whole result.
    """
    corners = []
    for operands in revealing_operands(shape):
        result = product(shape, *operands.filling(shape)).reshape(-1, shape.m, shape.n)
        bits, rows, columns = as_bits(result), len(operands.src), operands.weights.shape[1]
        if not (
            np.array_equal(bits[1:], bits[:-1])
            and np.array_equal(bits[0, rows:], bits[0, :-rows])
            and np.array_equal(bits[0, :rows, columns:], bits[0, :rows, :-columns])
        ):
            return None
        corners.append(Corner(operands, result[0, :rows, :columns].copy()))
    return corners


def revealing_operands(shape: Shape) -> Iterator[Operands]:
    """Small products among large ones that cancel in pairs, so that the roundings remain.

    Pairs that lie far apart show how partial sums are combined. Those that lie close together
    show the order within a partial sum that is then rounded to 16 bits, and the bias's place.
    """
    rows = min(shape.m, max(4, _OUTPUTS // shape.n))
    columns, k = min(shape.n, _OUTPUTS // rows), shape.k
    for trial in range(min(2 * -(-_LEAST_OUTPUTS // (rows * columns)), _MOST_TRIALS)):
        state = np.random.RandomState(trial)  # Its numbers are the same in every release.
        src, weights = state.standard_normal((rows, k)) / 32, state.standard_normal((k, columns))
        weights /= 32
        if trial % 2:
            blocks = np.flatnonzero(state.random_sample(k // 8) < 0.3) * 8
            one, other = (blocks + state.randint(x, x + 4, len(blocks)) for x in (0, 4))
        else:
            one, other = state.permutation(k)[: k * 3 // 8 * 2].reshape(2, -1)
        # These sizes keep the partial sums of any k that is surveyed within f16's range.
        scale = 512 if trial % 2 else 128
        src[:, one] = src[:, other] = src[:, one] * scale
        weights[one] *= scale
        weights[other] = -weights[one]
        bias = _rounded(state.standard_normal(columns) / 256, output_type(shape))
        src, weights = _rounded(src, input_type(shape)), _rounded(weights, input_type(shape))
        yield Operands(src, weights, bias if shape.has_bias else None)


def _rounded(values: np.ndarray, type_: DType) -> np.ndarray:
    """Only some releases of ml_dtypes round f64 to its types by way of f32, so this always does."""
    return values.astype(np.float16 if type_ == DType.F16 else np.float32).astype(type_.numpy)


def _repeated(lines: np.ndarray, count: int, batch: int, is_along_k: bool) -> np.ndarray:
    """`batch` matrices of `count` lines each, or one matrix without a batch dim."""
    which = np.arange(count) % len(lines)
    stored = lines[which] if is_along_k else lines.T.take(which, axis=1)
    stored = np.repeat(stored[None], batch, axis=0) if batch > 1 else stored
    return stored if is_along_k else stored.swapaxes(-1, -2)
