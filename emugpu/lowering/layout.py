"""Layouts as lists of blocks: functions from a tensor's indices to addresses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import DType, as_dtype
from emugpu.problem.tags import block_size
from emugpu.problem.tensor import TensorDesc, is_runtime


class MappingError(InvalidProblem):
    """A layout cannot be mapped. The message starts with `label`, such as "cannot-split"."""

    @property
    def label(self) -> str:
        return str(self).partition(":")[0]


class Block(NamedTuple):
    """`size` steps along `dim`, each `stride` elements long. `None` is an unknown stride."""

    dim: int
    size: int
    stride: int | None


@dataclass(frozen=True, init=False)
class Layout:
    """Blocks from innermost to outermost. A dim may have several blocks, or none."""

    type: DType
    rank: int
    blocks: tuple[Block, ...]
    offset: int

    def __init__(
        self,
        type: Any,
        rank: int,
        blocks: Iterable[tuple[int, int, int | None]] = (),
        offset: int = 0,
        *,
        normalize: bool = True,
    ) -> None:
        given = tuple(Block(*block) for block in blocks)
        for block in given:
            if not 0 <= block.dim < rank or block.size < 1:
                raise InvalidProblem(
                    f"{format_block(block)} is not a block of a layout of rank {rank}; "
                    "expected a dim below the rank and a size of at least 1"
                )
        if normalize:
            given = merged(block for block in given if block.size > 1)
        self.__dict__.update(type=as_dtype(type), rank=rank, blocks=given, offset=offset)

    @classmethod
    def from_desc(cls, desc: TensorDesc) -> Layout:
        """The layout of a tensor, padding included."""
        if is_runtime(desc) or 0 in desc.shape:
            raise InvalidProblem(f"{desc} is empty or has run-time values, and so has no layout")
        outer = [
            Block(dim, size // block_size(desc.blocks, dim), desc.strides[dim])
            for dim, size in enumerate(desc.padded_shape)
        ]
        outer.sort(key=lambda block: abs(desc.strides[block.dim]))
        return cls(desc.type, desc.ndim, [*dense_blocks(reversed(desc.blocks)), *outer])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(
            math.prod(block.size for block in self.blocks if block.dim == dim)
            for dim in range(self.rank)
        )

    def address(self, index: Sequence[int]) -> int | None:
        """Where an element lies, in elements; `None` if that depends on an unknown stride."""
        if len(index) != self.rank:
            raise InvalidProblem(f"the index {tuple(index)} does not have {self.rank} dims")
        left, address = list(index), self.offset
        for position, (dim, size, stride) in enumerate(self.blocks):
            if stride is None:
                return None
            steps = left[dim] if is_outermost(self.blocks, position) else left[dim] % size
            address += steps * stride
            left[dim] //= size
        return address

    def normalized(self) -> Layout:
        """The layout without blocks of size 1, and with neighbours merged where there is no gap."""
        return Layout(self.type, self.rank, self.blocks, self.offset)

    def split(self, position: int, inner: int) -> Layout:
        """The layout with the block at `position` split in two; the inner has size `inner`."""
        if not 0 <= position < len(self.blocks):
            raise InvalidProblem(f"{self} has no block at position {position}")
        dim, size, stride = block = self.blocks[position]
        if inner < 1 or size % inner:
            raise MappingError(f"cannot-split: {inner} does not divide {format_block(block)}")
        halves = (dim, inner, stride), (dim, size // inner, times(stride, inner))
        blocks = (*self.blocks[:position], *halves, *self.blocks[position + 1 :])
        return Layout(self.type, self.rank, blocks, self.offset, normalize=False)

    def __str__(self) -> str:
        blocks = " ".join(map(format_block, self.blocks)) or "one element"
        return f"{self.type} {blocks}" + (f" + {self.offset}" if self.offset else "")


def times(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first * second


def merged(blocks: Iterable[Block]) -> tuple[Block, ...]:
    """Merge consecutive blocks of the same dim that are contiguous in memory."""
    kept: list[Block] = []
    for block in blocks:
        end = times(kept[-1].stride, kept[-1].size) if kept and kept[-1].dim == block.dim else None
        if end is not None and end == block.stride:
            kept[-1] = kept[-1]._replace(size=kept[-1].size * block.size)
        else:
            kept.append(block)
    return tuple(kept)


def dense_blocks(dims_and_sizes: Iterable[tuple[int, int]]) -> list[Block]:
    """Blocks with no gaps, innermost first."""
    blocks, stride = [], 1
    for dim, size in dims_and_sizes:
        blocks.append(Block(dim, size, stride))
        stride *= size
    return blocks


def is_outermost(blocks: Sequence[Block], position: int) -> bool:
    return all(block.dim != blocks[position].dim for block in blocks[position + 1 :])


def format_block(block: Block, name: object = None) -> str:
    stride = "?" if block.stride is None else block.stride
    return f"({block.dim if name is None else name},{block.size},{stride})"
