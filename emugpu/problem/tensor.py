"""Tensor descriptors: shape, type and layout, without data."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import DType, as_dtype
from emugpu.problem.tags import RUNTIME, InnerBlocks, block_size, dense_strides, parse_tag

MAX_RANK = 12
_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True, init=False, repr=False)
class TensorDesc:
    """A tensor's shape, type and layout.

    Strides count elements. With neither `strides` nor `tag` the layout is dense row-major.
    `None` in the shape or the strides marks a value that is only known at run time.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    type: DType
    blocks: InnerBlocks

    def __init__(
        self,
        shape: Iterable[int | None],
        dtype: Any,
        strides: Iterable[int | None] | None = None,
        tag: str | None = None,
    ) -> None:
        dims = _sizes(shape, "shape")
        check_rank(len(dims), "shape")
        if strides is None:
            order, blocks = (None, ()) if tag in (None, "any") else parse_tag(str(tag), len(dims))
            steps = dense_strides(dims, order, blocks)
        elif tag is None:
            steps, blocks = _sizes(strides, "strides"), ()
            _check_strides(dims, steps)
        else:
            raise InvalidProblem("give a tensor either strides or a tag, not both")
        self.__dict__.update(shape=dims, strides=steps, type=as_dtype(dtype), blocks=blocks)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.numpy

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def padded_shape(self) -> tuple[int, ...]:
        """The shape with each dim rounded up to whole inner blocks."""
        return tuple(
            size if size == RUNTIME else size + -size % block_size(self.blocks, dim)
            for dim, size in enumerate(self.shape)
        )

    @property
    def buffer_size(self) -> int:
        """The number of elements that oneDNN allocates for the tensor."""
        if is_runtime(self):
            raise InvalidProblem(f"{self} has run-time dims or strides, so no size yet")
        if 0 in self.shape:
            return 0
        outer = (size // block_size(self.blocks, d) for d, size in enumerate(self.padded_shape))
        spans = (count * step for count, step in zip(outer, self.strides, strict=True) if count > 1)
        return max(math.prod(size for _, size in self.blocks), *spans, 1)

    def __repr__(self) -> str:
        def shown(values: tuple[int, ...]) -> tuple[int | None, ...]:
            return tuple(None if value == RUNTIME else value for value in values)

        layout = "" if self.strides == dense_strides(self.shape) else f", {shown(self.strides)}"
        blocks = f", blocks={self.blocks}" if self.blocks else ""
        return f"TensorDesc({shown(self.shape)}, '{self.type}'{layout}{blocks})"


class Strided(NamedTuple):
    """A NumPy array's shape, strides and type. Strides are in bytes, and may be unaligned."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def dense(cls, shape: tuple[int, ...], dtype: np.dtype[Any] = _BYTE) -> Strided:
        return cls(shape, tuple(dtype.itemsize * step for step in dense_strides(shape)), dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def span(desc: TensorDesc) -> int:
    """The number of elements from a tensor's lowest address to its highest, padding included."""
    steps = zip(desc.shape, desc.strides, strict=True)
    return 0 if 0 in desc.shape else 1 + sum((count - 1) * abs(stride) for count, stride in steps)


def view_desc(
    shape: tuple[int, ...], type_: DType, strides: tuple[int, ...], blocks: InnerBlocks = ()
) -> TensorDesc:
    """Describe an existing view. Unlike oneDNN's, NumPy's strides may be negative or overlap."""
    desc = object.__new__(TensorDesc)
    desc.__dict__.update(shape=shape, strides=strides, type=type_, blocks=blocks)
    return desc


def insert_axes(desc: TensorDesc, position: int, count: int = 1) -> TensorDesc:
    """Add dims of size 1, with the stride 0 that NumPy gives them."""
    return view_desc(
        desc.shape[:position] + (1,) * count + desc.shape[position:],
        desc.type,
        desc.strides[:position] + (0,) * count + desc.strides[position:],
        tuple((dim + count * (dim >= position), size) for dim, size in desc.blocks),
    )


def is_runtime(desc: TensorDesc) -> bool:
    return RUNTIME in desc.shape or RUNTIME in desc.strides


def varying_dims(desc: TensorDesc) -> tuple[int, ...]:
    return tuple(dim for dim, size in enumerate(desc.shape) if size != 1)


def format_shape(shape: tuple[int, ...]) -> str:
    return "x".join("*" if size == RUNTIME else str(size) for size in shape) or "scalar"


def check_rank(rank: int, argument: str) -> None:
    if rank > MAX_RANK:
        raise InvalidProblem(f"{argument} has {rank} dims; expected at most {MAX_RANK}")


def _sizes(values: Iterable[int | None], argument: str) -> tuple[int, ...]:
    try:
        sizes = tuple(RUNTIME if value is None else operator.index(value) for value in values)
    except TypeError:
        raise InvalidProblem(f"{argument} is {values!r}; expected a tuple of integers") from None
    if any(not 0 <= size < 2**63 and size != RUNTIME for size in sizes):
        raise InvalidProblem(f"{argument} is {sizes}; expected values from 0 to 2**63 - 1")
    return sizes


def _check_strides(shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
    if len(strides) != len(shape):
        raise InvalidProblem(f"strides {strides} do not match the {len(shape)} dims of the shape")
    if 0 in shape or RUNTIME in shape or RUNTIME in strides:
        return
    extent = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if stride == 0 or size == 1:
            continue
        if stride < extent:
            raise InvalidProblem(f"strides {strides} make the elements of {shape} overlap")
        extent = stride * size
