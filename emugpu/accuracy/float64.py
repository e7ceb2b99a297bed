"""Evaluates a problem in float64, as the reference for a result's error.

It works from the problem and its arrays, never from a plan, and shares no arithmetic with the back
ends.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from emugpu.accuracy.steps import BINARY, ELTWISE, kept, turning_points
from emugpu.problem.foreign import is_resident
from emugpu.problem.post_ops import (
    Binary,
    Dropout,
    Eltwise,
    PRelu,
    Select,
    Sum,
    condition_name,
    post_op_name,
)
from emugpu.problem.problem import Problem

Block = tuple[slice, ...]
"""A part of the result, with one slice for each dim of `Evaluation.shape`."""

_BLOCK_OUTPUTS = 2**17
_BLOCK_INPUTS = 2**21


class EpilogueStep(NamedTuple):
    """One step `x = function(x, y)`. `name` is the post-op's algorithm or the attribute's name."""

    name: str
    function: Callable[[Any, Any], Any]
    y: Any = 0.0
    turns: tuple[float, ...] = ()  # its turning points, besides 0 and y
    eltwise: Eltwise | None = None


class Evaluation:
    """A problem's result, block by block. `arrays` has its operands by name, and is only read.

    A `Sum` reads "dst", which must hold its values from before the call. A dynamic "dst_scale" must
    hold what the call wrote. With `saturates`, an fp8 dst does not overflow.
    """

    def __init__(
        self, problem: Problem, arrays: Mapping[str, Any], saturates: bool = False
    ) -> None:
        self._saturates = saturates or problem.attrs.dynamic_scale is not None
        self.problem, self.shape, self.type = problem, problem.dst.shape, problem.dst.type
        self.whole: Block = tuple(slice(0, size) for size in self.shape)
        self.arrays = {  # as NumPy arrays of the result's rank
            name: np.asarray(x.get() if is_resident(x) else x)[(None,) * (len(self.shape) - x.ndim)]
            for name, x in arrays.items()
        }
        self._params = problem.attrs.params()
        self._last_dequantized: dict[str, tuple[Block, np.ndarray]] = {}

    def blocks(self) -> Iterator[Block]:
        """Blocks that cover the result, each needing some tens of MB whatever the problem."""
        if 0 in self.shape:
            return
        k = max(self.arrays["src"].shape[-1], 1)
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
        """The block's dot products plus the bias. With `absolute`, magnitudes are summed."""
        operands = (*block[:-1], slice(None)), (*block[:-2], slice(None), block[-1])
        bias = self._values("bias", block) if "bias" in self.arrays else None
        with np.errstate(all="ignore"):
            total = self._product(*operands, absolute)
            if bias is not None:
                total += np.abs(bias) if absolute else bias
        return total

    def norms(self, block: Block) -> np.ndarray:
        """For each output, the root sum of squares of its products and its bias."""
        src = self._dequantized("src", (*block[:-1], slice(None)))
        weights = self._dequantized("weights", (*block[:-2], slice(None), block[-1]))
        bias = self._values("bias", block) if "bias" in self.arrays else 0.0
        return np.asarray(np.sqrt(src**2 @ weights**2 + bias**2))

    def _product(self, rows: Block, columns: Block, absolute: bool) -> np.ndarray:
        src, weights = self._dequantized("src", rows), self._dequantized("weights", columns)
        return np.asarray(np.abs(src) @ np.abs(weights) if absolute else src @ weights)

    def stages(self, block: Block, with_dst_scale: bool = True) -> Iterator[EpilogueStep]:
        """The epilogue: output scale, dropout and post-ops, then dst's scale and zero point."""
        attrs = self.problem.attrs
        if "output_scale" in self._params:
            yield _binary("mul", self._values("output_scale", block))
        if (dropout := attrs.dropout) is not None:
            rescale = 0.0 if dropout.p == 1 else 1 / (1 - dropout.p)
            yield EpilogueStep("dropout", _masked_scale, self.kept(block, dropout) * rescale)
        for index, op in enumerate(attrs.post_ops):
            if isinstance(op, Sum) and op.scale != 0:
                yield _binary("add", op.scale * (self._values("dst", block) - op.zero_point))
            elif isinstance(op, Eltwise):
                yield from _eltwise(op)
            elif isinstance(op, Select):
                keeps = self._values(condition_name(index), block) != 0
                yield EpilogueStep("select", _masked_scale, keeps.astype(np.float64))
                yield _binary("add", np.where(keeps, 0.0, self._values(post_op_name(index), block)))
            elif isinstance(op, Binary | PRelu):
                alg = op.alg if isinstance(op, Binary) else "prelu"
                yield _binary(alg, self._values(post_op_name(index), block))
        if with_dst_scale and "dst_scale" in self._params:
            yield EpilogueStep("dst_scale", np.divide, self._values("dst_scale", block))
        if with_dst_scale and "dst_zero_point" in self._params:
            yield EpilogueStep("zero_point", np.add, self._values("dst_zero_point", block))

    def result(self, block: Block) -> np.ndarray:
        """The values before they are rounded to dst's type."""
        x = self.sums(block)
        with np.errstate(all="ignore"):
            for stage in self.stages(block):
                x = stage.function(x, stage.y)
        return self.saturated(x)

    def saturated(self, x: np.ndarray) -> np.ndarray:
        """The values clamped to dst's range, if the store saturates. Integers store NaN as 0."""
        if self.type.is_float and self.type.bits > 4 and not self._saturates:
            return x
        clamped: np.ndarray = np.clip(x, float(self.type.limits.min), float(self.type.limits.max))
        return clamped if self.type.is_float else np.where(np.isnan(clamped), 0.0, clamped)

    def kept(self, block: Block, dropout: Dropout) -> np.ndarray:
        """Dropout's mask."""
        ranges = (
            np.arange(*part.indices(size)) for part, size in zip(block, self.shape, strict=True)
        )
        return kept(np.ravel_multi_index(np.ix_(*ranges), self.shape), dropout.p, dropout.seed)

    def _values(self, name: str, block: Block) -> np.ndarray:
        """A block of the named array in float64. Grouped scales and zero points are expanded."""
        array = self.arrays[name]
        groups = self._params[name].groups if name in self._params else ()
        if not groups:
            return np.array(array[within(array, block)], np.float64)
        tensor = name.partition("_")[0]
        full = self.shape if tensor == "dst" else self.arrays[tensor].shape
        picked = [
            np.arange(*part.indices(whole)) // group if size > 1 else np.zeros(1, np.intp)
            for part, whole, size, group in zip(block, full, array.shape, groups, strict=True)
        ]
        coarse = array[tuple(slice(each[0], each[-1] + 1) for each in picked)].astype(np.float64)
        for axis, each in enumerate(picked):
            coarse = coarse.take(each - each[0], axis) if groups[axis] > 1 else coarse
        return np.asarray(coarse)

    def _dequantized(self, tensor: str, block: Block) -> np.ndarray:
        block = within(self.arrays[tensor], block)
        last = self._last_dequantized.get(tensor)
        if last is None or last[0] != block:
            values = self._values(tensor, block)
            with np.errstate(all="ignore"):
                if f"{tensor}_zero_point" in self._params and values.size:
                    values -= self._values(f"{tensor}_zero_point", block)
                if f"{tensor}_scale" in self._params and values.size:
                    values *= self._values(f"{tensor}_scale", block)
            last = self._last_dequantized[tensor] = block, values
        return last[1]


def within(array: np.ndarray, block: Block) -> Block:
    """The block's slices for `array`, taking all of any dim along which it is broadcast."""
    sizes = zip(array.shape, block, strict=True)
    return tuple(slice(None) if size == 1 else part for size, part in sizes)


def _binary(alg: str, y: Any) -> EpilogueStep:
    return EpilogueStep(alg, BINARY[alg], y)


def _masked_scale(x: Any, scale: Any) -> Any:
    return np.where(scale == 0, 0.0, x * scale)


def _eltwise(op: Eltwise) -> Iterator[EpilogueStep]:
    if op.alg == "linear":
        yield from (_binary("mul", op.alpha), _binary("add", op.beta))
    else:
        function, turns = ELTWISE[op.alg], turning_points(op.alg, op.alpha, op.beta)
        yield EpilogueStep(op.alg, lambda x, _: function(x, op.alpha, op.beta), 0.0, turns, op)
    if op.scale != 1:
        yield _binary("mul", op.scale)
