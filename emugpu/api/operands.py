"""Turning what users pass into arrays of the six types."""

from __future__ import annotations

from typing import Any

import numpy as np

from emugpu.backends.opencl import is_resident as is_resident
from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import FROM_NUMPY, DType
from emugpu.problem.problem import label
from emugpu.problem.tensor import TensorDesc, insert_axes

Operand = Any
"""A NumPy array, a `pyopencl.array.Array`, or a `TensorDesc` standing for one."""


def as_tensor(value: Any, name: str) -> Operand:
    """The operand in its own type, not copied if it is an array already."""
    if type(value) is np.ndarray or isinstance(value, TensorDesc) or is_resident(value):
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidProblem(f"{label(name)} is a masked array; pass its .filled() values")
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidProblem(f"{label(name)} is not an array: {error}") from None


def as_output(value: Any, name: str) -> Operand:
    if not isinstance(value, np.ndarray | TensorDesc) and not is_resident(value):
        raise InvalidProblem(f"{label(name)} is a {type(value).__name__}; expected an array")
    return as_tensor(value, name)


def as_numbers(value: Any, name: str, otherwise: DType = DType.F32) -> Operand:
    """The operand as it is if it has one of the six types, or else converted."""
    tensor = as_tensor(value, name)
    if tensor.dtype in FROM_NUMPY or not isinstance(tensor, np.ndarray):
        return tensor
    return converted(tensor, name, otherwise)


def as_zero_point(value: Any, name: str) -> Operand:
    tensor = as_tensor(value, name)
    if FROM_NUMPY.get(tensor.dtype) in (DType.S32, DType.S8, DType.U8):
        return tensor
    if not isinstance(tensor, np.ndarray):
        raise InvalidProblem(f"{label(name)} is {tensor.dtype}; expected an integer type")
    return converted(tensor, name, DType.S32)


def converted(array: np.ndarray, name: str, type_: DType) -> np.ndarray:
    """Floats round; integers must come through unchanged. What is broadcast stays broadcast."""
    if array.dtype.kind not in "biuf" and array.dtype not in FROM_NUMPY:
        raise InvalidProblem(f"{label(name)} has type {array.dtype}; expected real numbers")
    distinct = unbroadcast(array)
    with np.errstate(all="ignore"):
        result = distinct.astype(type_.numpy)
    if not type_.is_float and not np.array_equal(result, distinct):
        wrong = distinct[result != distinct].flat[0]
        raise InvalidProblem(f"{label(name)} holds {wrong}; expected integers that fit in {type_}")
    return result if result.shape == array.shape else np.broadcast_to(result, array.shape)


def unbroadcast(array: np.ndarray) -> np.ndarray:
    """The view with size 1 in each dim whose stride is 0."""
    index: Any = (*(slice(None) if stride else slice(1) for stride in array.strides), ...)
    return np.asarray(array[index])


def with_axis(tensor: Operand, from_end: int) -> Operand:
    """A view with a new dim of size 1, which has `from_end` dims after it."""
    if isinstance(tensor, TensorDesc):
        return insert_axes(tensor, tensor.ndim - from_end)
    return tensor[(..., None, *[slice(None)] * from_end)]
