"""What the planners of PyTorch's reductions, softmax and norms share."""

from __future__ import annotations

from emugpu.problem.dtypes import DType
from emugpu.problem.strided import Strided
from emugpu.problem.tags import dense_strides


def floor_power_of_two(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def vector_elements(type: str) -> int:
    """The elements in a thread's widest load, of 16 bytes."""
    return 128 // DType(type).bits


def contiguous_offset(x: Strided) -> int:
    """The offset of `x.contiguous()`, which is a new tensor unless x is contiguous already."""
    dims = zip(x.shape, x.strides, dense_strides(x.shape), strict=True)
    return x.offset if all(size == 1 or given == dense for size, given, dense in dims) else 0
