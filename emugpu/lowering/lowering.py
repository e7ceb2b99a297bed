"""Maps the tensors of a contraction or a convolution to the matrices of one batched GEMM."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from emugpu.errors import Unsupported
from emugpu.lowering.expression import Var
from emugpu.lowering.layout import Block, Layout, dense_blocks
from emugpu.lowering.mappers import KINDS, BlockMapper, Mapper
from emugpu.problem.attributes import PARAMS, TENSORS
from emugpu.problem.problem import check_shape, label
from emugpu.problem.tags import dense_strides
from emugpu.problem.tensor import Strided

Indices = tuple[Var, ...]
"""Loop indices, outermost first."""

# For each tensor: its operand in the mapper, and the kinds of its rows and of its columns.
_ROLES = {"src": ("A", "mk"), "weights": ("B", "kn"), "dst": ("C", "mn")}


class GemmOperand(NamedTuple):
    """An operand as the GEMM sees it: a view of the array, or of a dense copy of `copy_of`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    copy_of: Strided | None = None
    groups: tuple[int, ...] = ()  # for a scale or a zero point: the group size along each dim

    @property
    def copied_bytes(self) -> int:
        return self.copy_of.nbytes if self.copy_of else 0


@dataclass(frozen=True, eq=False)
class Lowering:
    """Which loop indices of a contraction or a convolution make up a GEMM's b, m, n and k.

    Each b index is a batch dim of its own, while the m, n and k indices fold into one dim each.
    `axes` has, for each axis of src, weights and dst, the indices that run along it.
    """

    sizes: Mapping[Var, int]
    b: Indices
    m: Indices
    n: Indices
    k: Indices
    axes: Mapping[str, tuple[Indices, ...]]
    shapes: Mapping[str, tuple[int, ...]]
    transposed_weights: bool = False  # whether a copy of the weights has k innermost

    def indices(self, kind: str) -> Indices:
        return {"b": self.b, "m": self.m, "n": self.n, "k": self.k}[kind]

    def extent(self, kind: str) -> int:
        return math.prod(self.sizes[index] for index in self.indices(kind))

    @property
    def src_shape(self) -> tuple[int, ...]:
        """The shape of the GEMM's src, with no batch dim broadcast."""
        return (*(self.sizes[index] for index in self.b), self.extent("m"), self.extent("k"))

    @cached_property
    def mapper(self) -> Mapper:
        b, m, n, k = self.b, self.m, self.n, self.k
        kinds = [(index, kind) for kind in KINDS for index in self.indices(kind)]
        return Mapper(b + m + k, b + k + n, b + m + n, kinds)

    def fold(self, name: str, array: Strided, groups: tuple[int, ...] = ()) -> GemmOperand:
        """The matrix of the operand that `Problem.operands` calls `name`.

        A scale or a zero point may have `groups`, one for each axis of its tensor.
        """
        if not groups:
            return self.fold_strides(name, self.index_strides(name, array), array.dtype)
        coarse, gemm_groups = self._by_groups(name, array.shape, groups)
        return coarse.fold(name, array)._replace(groups=gemm_groups)

    def _by_groups(
        self, name: str, shape: tuple[int, ...], groups: tuple[int, ...]
    ) -> tuple[Lowering, tuple[int, ...]]:
        """A lowering whose sizes count groups, and the group size along each of the GEMM's dims."""
        tensor = tensor_of(name)
        axes, shape = self.axes[tensor], (1,) * (len(groups) - len(shape)) + shape
        along = {axis[-1]: group for axis, group in zip(axes, groups, strict=True) if group > 1}
        varying = {i for axis, size in zip(axes, shape, strict=True) if size > 1 for i in axis}
        sizes, found = dict(self.sizes), []
        for indices in (*zip(self.b), *map(self.indices, _ROLES[tensor][1])):
            found.append(1)
            for at, index in enumerate(indices):
                if index not in along:
                    continue
                outer, inner = indices[:at], indices[at + 1 :]
                ragged = sizes[index] % along[index] and any(sizes[i] > 1 for i in outer)
                if ragged or not varying.isdisjoint(inner):
                    raise Unsupported(
                        f"the groups of {label(name)} along {index.name} are not contiguous in "
                        "the GEMM; repeat its values, so that there is one for each element"
                    )
                found[-1] = along[index] * math.prod(sizes[i] for i in inner)
                sizes |= dict.fromkeys(inner, 1) | {index: -(-sizes[index] // along[index])}
        counts = tuple(math.prod(sizes[index] for index in axis) for axis in axes)
        return replace(self, sizes=sizes, shapes={tensor: counts}), tuple(found)

    def index_strides(self, name: str, array: Strided) -> dict[Var, int]:
        """The operand's stride along each index that it is not broadcast over."""
        tensor = tensor_of(name)
        check_shape(name, array.shape, self.shapes[tensor])
        strides: dict[Var, int] = {}
        axes = map(reversed, (self.axes[tensor], array.shape, array.strides))
        for indices, size, stride in zip(*axes, strict=False):
            if size == math.prod(self.sizes[index] for index in indices):
                for index in reversed(indices):
                    strides[index] = strides.get(index, 0) + stride  # repeated: a diagonal
                    stride *= self.sizes[index]
        return strides

    def fold_strides(
        self, name: str, strides: Mapping[Var, int], dtype: np.dtype[Any]
    ) -> GemmOperand:
        operand, kinds = _ROLES[tensor_of(name)]
        groups: list[Indices] = [(index,) if index in strides else () for index in self.b]
        for indices in map(self.indices, kinds):
            varies = any(index in strides and self.sizes[index] != 1 for index in indices)
            groups.append(indices if varies or name in (*TENSORS, "mask") else ())
        shape = tuple(math.prod(self.sizes[index] for index in group) for group in groups)

        own = self._blocks(operand, groups[-2] + groups[-1], strides)
        folded = self.mapper.map_to_bmnk(operand, kinds, own).blocks
        # A dim of size 1 keeps its stride, which can make a matrix count as transposed.
        steps = [strides.get(group[-1], 0) if group else 0 for group in groups]
        for block in folded:
            steps[block.dim - 2] = block.stride or 0
        one_block_each = len({block.dim for block in folded}) == len(folded)
        if one_block_each and not any(step % dtype.itemsize for step in steps):
            return GemmOperand(shape, tuple(steps))

        order = list(range(len(groups)))
        if name == "weights" and self.transposed_weights:
            order[-2:] = order[-1], order[-2]
        return self._copy(shape, groups, order, strides, dtype)

    def result(self, kinds: str, dtype: np.dtype[Any]) -> Strided:
        """A dense layout that the GEMM can write directly. `kinds`, such as "bmn", is its order."""
        queued = BlockMapper(self.mapper)
        for operand, indices in (("A", self.b + self.m), ("B", self.n)):
            queued = queued.with_blocks(operand, self._blocks(operand, indices, {}).blocks)
        extents = [math.prod(self.sizes[i] or 1 for i in self.indices(kind)) for kind in kinds]
        gemm = Layout("u8", len(kinds), dense_blocks(reversed(list(enumerate(extents)))))
        blocks = queued.map_from_bmnk("C", kinds, gemm).blocks
        steps = {self.mapper.variable("C", block.dim): block.stride or 0 for block in blocks}
        strides = (
            dtype.itemsize * min((steps[index] for index in indices if index in steps), default=1)
            for indices in self.axes["dst"]
        )
        return Strided(self.shapes["dst"], tuple(strides), dtype)

    def _blocks(self, operand: str, indices: Indices, strides: Mapping[Var, int]) -> Layout:
        """The operand's layout in bytes. A size of 0 becomes 1: an empty tensor is not read."""
        blocks = [
            Block(self.mapper.position(operand, i), self.sizes[i] or 1, strides.get(i, 0))
            for i in reversed(indices)
        ]
        return Layout("u8", self.mapper.rank(operand), blocks)

    def _copy(
        self,
        shape: tuple[int, ...],
        groups: list[Indices],
        order: list[int],
        strides: Mapping[Var, int],
        dtype: np.dtype[Any],
    ) -> GemmOperand:
        """The matrix over a dense copy of the operand. Broadcast dims are not expanded."""
        stored = [
            any(strides.get(index) for index in group) or not size
            for group, size in zip(groups, shape, strict=True)
        ]
        dense = dense_strides(
            [size if s else 1 for size, s in zip(shape, stored, strict=True)], order
        )
        indices = [i for dim in order if stored[dim] for i in groups[dim] if self.sizes[i] != 1]
        source = Strided(
            tuple(self.sizes[index] for index in indices),
            tuple(strides.get(index, 0) for index in indices),
            dtype,
        )
        steps = tuple(dtype.itemsize * step * s for step, s in zip(dense, stored, strict=True))
        return GemmOperand(shape, steps, source)


def tensor_of(name: str) -> str:
    """The tensor against which an operand broadcasts."""
    return name if name in TENSORS else PARAMS.get(name, "dst")
