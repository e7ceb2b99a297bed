"""What `matmul`'s arguments mean, in float64: the yardstick for a result's error.

It works from the arguments alone, never from a plan, and shares no arithmetic with the back ends.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from emugpu.api.execution import describe_call
from emugpu.api.matmul import split_options
from emugpu.api.request import collect, without_vector_dims
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import Binary, Dropout, Eltwise, PRelu, Sum, post_op_name
from emugpu.tools.float64_steps import BINARY, ELTWISE, kept, turning_points

Block = tuple[slice, ...]
"""A part of the result, with one slice for each dim of `Evaluation.shape`."""

_BLOCK_OUTPUTS = 2**17
_BLOCK_INPUTS = 2**21


class Stage(NamedTuple):
    """`x = function(x, y)`. `name` is an algorithm's, "dropout" or "zero_point"."""

    name: str
    function: Callable[[Any, Any], Any]
    y: Any = 0.0
    turns: tuple[float, ...] = ()  # where, besides 0 and y, it may stop rising or falling


class Error(NamedTuple):
    """How far a result is from float64. NaN against NaN, or equal infinities, are no error."""

    max_abs: float
    relative: float  # the errors' norm over that of the finite expected values
    where: tuple[int, ...]  # the worst element's index
    got: float
    expected: float


class Evaluation:
    """`matmul(src, weights, **keywords)`, a block at a time. Nothing is written.

    A `Sum` reads `out`, so pass what it held before the call. A 1-D operand counts as a matrix.
    """

    def __init__(self, src: Any, weights: Any, **keywords: Any) -> None:
        self._request, arrays = collect(src, weights, **split_options("matmul", keywords)[0])
        dst = describe_call(self._request).dst
        self.shape, self.type = dst.shape, dst.type
        self._arrays = {
            name: array[(None,) * (dst.ndim - array.ndim)] for name, array in arrays.items()
        }
        self._last_staged: dict[str, tuple[Block, np.ndarray]] = {}

    @property
    def whole(self) -> Block:
        return (slice(None),) * len(self.shape)

    def blocks(self) -> Iterator[Block]:
        """Blocks that cover the result, each needing some tens of MB whatever the problem."""
        if 0 in self.shape:
            return
        k = max(self._arrays["src"].shape[-1], 1)
        columns = max(1, min(self.shape[-1], _BLOCK_INPUTS // k, 4096))
        rows = max(1, min(self.shape[-2], _BLOCK_INPUTS // k, _BLOCK_OUTPUTS // columns))
        room = min(_BLOCK_OUTPUTS // (rows * columns), _BLOCK_INPUTS // (max(rows, columns) * k))
        extents = [rows, columns]
        for size in reversed(self.shape[:-2]):
            extents.insert(0, max(1, min(size, room)))
            room //= size
        *batch, down, across = (
            [slice(start, start + extent) for start in range(0, size, extent)]
            for size, extent in zip(self.shape, extents, strict=True)
        )
        for *entries, column, row in itertools.product(*batch, across, down):
            yield (*entries, row, column)

    def sums(self, block: Block, absolute: bool = False) -> np.ndarray:
        """The products, summed, and the bias. With `absolute`, the sum of their magnitudes."""
        src = self._staged("src", (*block[:-1], slice(None)))
        weights = self._staged("weights", (*block[:-2], slice(None), block[-1]))
        bias = self._part("bias", block) if "bias" in self._arrays else None
        with np.errstate(all="ignore"):
            total: np.ndarray = np.abs(src) @ np.abs(weights) if absolute else src @ weights
            if bias is not None:
                total += np.abs(bias) if absolute else bias
        return total

    def stages(self, block: Block) -> Iterator[Stage]:
        """What happens to the sums, in order. Each stage is one operation."""
        if "output_scale" in self._arrays:
            yield _binary("mul", self._part("output_scale", block))
        if (dropout := self._request.dropout) is not None:
            rescale = 0.0 if dropout.p == 1 else 1 / (1 - dropout.p)
            yield Stage("dropout", _drop, self.kept(block, dropout) * rescale)
        for index, op in enumerate(self._request.post_ops):
            if isinstance(op, Sum) and op.scale != 0:
                yield _binary("add", op.scale * (self._part("dst", block) - op.zero_point))
            elif isinstance(op, Eltwise):
                yield from _eltwise(op)
            elif isinstance(op, Binary | PRelu):
                alg = op.alg if isinstance(op, Binary) else "prelu"
                yield _binary(alg, self._part(post_op_name(index), block))
        if "dst_scale" in self._arrays:
            yield _binary("div", self._part("dst_scale", block))
        if "dst_zero_point" in self._arrays:
            yield Stage("zero_point", np.add, self._part("dst_zero_point", block))

    def result(self, block: Block) -> np.ndarray:
        """Not rounded to the result's type, but held to its range if that is an integer's."""
        x = self.sums(block)
        with np.errstate(all="ignore"):
            for stage in self.stages(block):
                x = stage.function(x, stage.y)
        return saturated(x, self.type)

    def kept(self, block: Block, dropout: Dropout) -> np.ndarray:
        """Dropout's mask."""
        ranges = (
            np.arange(*part.indices(size)) for part, size in zip(block, self.shape, strict=True)
        )
        return kept(np.ravel_multi_index(np.ix_(*ranges), self.shape), dropout.p, dropout.seed)

    def as_returned(self, array: np.ndarray) -> Any:
        """An array of `shape`, without the dims that `matmul` drops for 1-D operands."""
        return without_vector_dims(array, self._request.vectors)

    def _part(self, name: str, block: Block) -> np.ndarray:
        array = self._arrays[name]
        return np.array(array[_within(array, block)], np.float64)

    def _staged(self, tensor: str, block: Block) -> np.ndarray:
        block = _within(self._arrays[tensor], block)
        last = self._last_staged.get(tensor)
        if last is None or last[0] != block:
            values = self._part(tensor, block)
            with np.errstate(all="ignore"):
                if f"{tensor}_zero_point" in self._arrays:
                    values -= self._part(f"{tensor}_zero_point", block)
                if f"{tensor}_scale" in self._arrays:
                    values *= self._part(f"{tensor}_scale", block)
            last = self._last_staged[tensor] = block, values
        return last[1]


def evaluate(src: Any, weights: Any, rows: slice | None = None, **keywords: Any) -> Any:
    """The result of `matmul(src, weights, **keywords)` in float64, or some of its rows."""
    evaluation = Evaluation(src, weights, **keywords)
    block = (*evaluation.whole[:-2], rows or slice(None), slice(None))
    return evaluation.as_returned(evaluation.result(block))


def error_of(result: Any, src: Any, weights: Any, **keywords: Any) -> Error:
    """Compare a result with its float64 value, in bounded memory."""
    evaluation = Evaluation(src, weights, **keywords)
    full = np.asarray(result).reshape(evaluation.shape)
    worst, error_norm, norm = (-1.0, 0, 0.0, 0.0), 0.0, 0.0
    for block in evaluation.blocks():
        got, expected = full[block].astype(np.float64), evaluation.result(block)
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.abs(got - expected), nan=np.inf, posinf=np.inf)
            errors[(got == expected) | (np.isnan(got) & np.isnan(expected))] = 0
            error_norm = math.hypot(error_norm, np.linalg.norm(errors))
            norm = math.hypot(norm, np.linalg.norm(expected[np.isfinite(expected)]))
        at = np.unravel_index(errors.argmax(), errors.shape)
        if errors[at] > worst[0]:
            index = [part.start + offset for part, offset in zip(block, at, strict=True)]
            position = int(np.ravel_multi_index(index, evaluation.shape))
            worst = (float(errors[at]), position, float(got[at]), float(expected[at]))
    where = tuple(map(int, np.unravel_index(worst[1], np.shape(result)))) if full.size else ()
    relative = error_norm / norm if norm else math.inf if error_norm else 0.0
    return Error(max(worst[0], 0.0), relative, where, worst[2], worst[3])


def saturated(x: np.ndarray, type_: DType) -> np.ndarray:
    """An integer store clamps, and turns NaN into 0."""
    if type_.is_float:
        return x
    limits = np.iinfo(type_.numpy)
    clamped: np.ndarray = np.clip(x, limits.min, limits.max)
    return np.where(np.isnan(clamped), 0.0, clamped)


def _within(array: np.ndarray, block: Block) -> Block:
    """The block's slices, for an array that may be broadcast."""
    sizes = zip(array.shape, block, strict=True)
    return tuple(slice(None) if size == 1 else part for size, part in sizes)


def _binary(alg: str, y: Any) -> Stage:
    return Stage(alg, BINARY[alg], y)


def _drop(x: Any, factor: Any) -> Any:
    return np.where(factor == 0, 0.0, x * factor)


def _eltwise(op: Eltwise) -> Iterator[Stage]:
    if op.alg == "linear":
        yield from (_binary("mul", op.alpha), _binary("add", op.beta))
    else:
        function, turns = ELTWISE[op.alg], turning_points(op.alg, op.alpha, op.beta)
        yield Stage(op.alg, lambda x, _: function(x, op.alpha, op.beta), turns=turns)
    if op.scale != 1:
        yield _binary("mul", op.scale)
