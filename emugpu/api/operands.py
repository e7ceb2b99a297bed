"""Turning what users pass into arrays of emugpu's element types."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import DType, types_by_numpy
from emugpu.problem.foreign import from_torch, is_fp4_pairs, is_torch
from emugpu.problem.foreign import is_resident as is_resident
from emugpu.problem.packed import Packed
from emugpu.problem.problem import label
from emugpu.problem.tensor import TensorDesc, insert_axes, view_desc

Operand = Any
"""A NumPy array, a `Packed`, a `pyopencl.array.Array`, or a `TensorDesc` standing for one."""


def as_input(value: Any, name: str) -> Operand:
    """src or the weights as an operand, with its type unchanged. An array is not copied."""
    if type(value) is np.ndarray or isinstance(value, TensorDesc | Packed) or is_resident(value):
        return value
    if is_torch(value):
        array = from_torch(value, label(name))
        return _fp4_pairs(array, name) if is_fp4_pairs(value) else array
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidProblem(f"{label(name)} is a masked array; pass its .filled() values")
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidProblem(f"{label(name)} is not an array: {error}") from None


def as_tensor(value: Any, name: str) -> Operand:
    """Like `as_input`, but a packed tensor is unpacked."""
    tensor = as_input(value, name)
    return tensor.unpack() if isinstance(tensor, Packed) else tensor


def _fp4_pairs(pairs: np.ndarray, name: str) -> Packed:
    """PyTorch's fp4 tensor as a `Packed`. Its shape counts bytes along the axis of stride 1."""
    if pairs.flags.c_contiguous and pairs.ndim and pairs.strides[-1] == 1:
        shape = (*pairs.shape[:-1], 2 * pairs.shape[-1])
        return Packed(pairs, TensorDesc(shape, DType.F4_E2M1))
    if pairs.ndim and pairs.strides[-1] == 1:
        return _fp4_pairs(np.ascontiguousarray(pairs), name)
    if pairs.ndim > 1 and pairs.strides[-2] == 1:
        return _fp4_pairs(pairs.mT, name).T
    raise InvalidProblem(f"{label(name)} holds pairs of fp4; expected a row or column stride of 1")


def as_output(value: Any, name: str) -> Operand:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, Packed) and name == "dst":
        if not isinstance(value.buffer, np.ndarray) or not value.buffer.flags.writeable:
            raise InvalidProblem("out's buffer is read-only; expected a writable NumPy array")
    elif is_torch(value):
        if value.requires_grad or value.is_neg() or is_fp4_pairs(value):
            raise InvalidProblem(
                f"{label(name)} cannot be written in place; "
                "expected a plain tensor that needs no gradient"
            )
    elif not isinstance(value, np.ndarray | TensorDesc) and not is_resident(value):
        raise InvalidProblem(f"{label(name)} is a {type(value).__name__}; expected an array")
    return as_tensor(value, name)


def as_numbers(value: Any, name: str, otherwise: DType = DType.F32) -> Operand:
    """The operand unchanged if emugpu has its type, or else converted to `otherwise`."""
    tensor = as_tensor(value, name)
    if tensor.dtype in types_by_numpy() or not isinstance(tensor, np.ndarray):
        return tensor
    return converted(tensor, name, otherwise)


def as_condition(value: Any, name: str) -> Operand:
    """A `Select`'s condition in one of emugpu's types. No nonzero element is rounded to zero."""
    tensor = as_tensor(value, name)
    is_foreign = tensor.dtype not in types_by_numpy() and tensor.dtype.kind in "biuf"
    if is_foreign and isinstance(tensor, np.ndarray):
        return np.asarray(tensor if tensor.dtype == bool else tensor != 0).view(np.uint8)
    return as_numbers(tensor, name)


def as_zero_point(value: Any, name: str, of: DType | None = None) -> Operand:
    """A zero point as integers. `of` is its tensor's type, which plain numbers must fit."""
    tensor = as_tensor(value, name)
    type_ = types_by_numpy().get(tensor.dtype)
    if type_ is not None and not type_.is_float:
        return tensor
    if not isinstance(tensor, np.ndarray):
        raise InvalidProblem(f"{label(name)} is {tensor.dtype}; expected an integer type")
    points = converted(tensor, name, DType.S32)
    if of is not None and of.bits == 4 and not of.is_float:
        low, high = int(of.limits.min), int(of.limits.max)
        for wrong in points[(points < low) | (points > high)].flat:
            raise InvalidProblem(
                f"{label(name)} holds {wrong}; expected integers that fit in {of}, from {low} to "
                f"{high}. For zero points of a wider type, pass an int8 or int32 array"
            )
    return points


def converted(array: np.ndarray, name: str, type_: DType) -> np.ndarray:
    """The array in another type. Floats round, but an integer that would change is refused."""
    if array.dtype.kind not in "biuf" and array.dtype not in types_by_numpy():
        raise InvalidProblem(f"{label(name)} has type {array.dtype}; expected real numbers")
    distinct = unbroadcast(array)
    if not np.can_cast(distinct.dtype, type_.numpy, "unsafe"):  # ml_dtypes lacks some casts
        distinct = distinct.astype(np.float32)
    with np.errstate(all="ignore"):
        result = distinct.astype(type_.numpy)
        if not type_.is_float and (lost := result.astype(np.int64) != distinct).any():
            wrong = distinct[lost].flat[0]
            raise InvalidProblem(
                f"{label(name)} holds {wrong}; expected integers that fit in {type_}"
            )
    return result if result.shape == array.shape else np.broadcast_to(result, array.shape)


def unbroadcast(array: np.ndarray) -> np.ndarray:
    """A view in which each broadcast dim, whose stride is 0, has size 1."""
    index: Any = (*(slice(None) if stride else slice(1) for stride in array.strides), ...)
    return np.asarray(array[index])


def with_axis(tensor: Operand, from_end: int) -> Operand:
    """A view with a new dim of size 1, which has `from_end` dims after it."""
    if isinstance(tensor, TensorDesc):
        return insert_axes(tensor, tensor.ndim - from_end)
    if isinstance(tensor, Packed):
        return Packed(tensor.buffer, with_axis(tensor.desc, from_end))
    if is_resident(tensor):  # older pyopencl puts a new axis in the wrong place
        at = tensor.ndim - from_end
        shape, strides = (
            (*x[:at], new, *x[at:]) for x, new in ((tensor.shape, 1), (tensor.strides, 0))
        )
        return resident_view(tensor, shape, strides)
    return tensor[(..., None, *[slice(None)] * from_end)]


def resident_view(array: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """A view of a pyopencl array that starts at the same element."""
    return type(array)(
        array.queue or array.context,
        shape,
        array.dtype,
        data=array.base_data,
        offset=array.offset,
        strides=strides,
        events=array.events,
        allocator=array.allocator,
    )


def restrided(array: Operand, shape: tuple[int, ...], strides: tuple[int, ...]) -> Operand:
    """A view of the array with this shape and these strides, which starts at the same element."""
    if type(array) is Packed:
        return Packed(array.buffer, view_desc(shape, array.desc.type, strides))
    if not isinstance(array, np.ndarray):
        return resident_view(array, shape, strides)
    # NumPy cannot restride some of ml_dtypes' types.
    is_plain = array.dtype.kind in "iuf" and array.itemsize > 1
    bits = array if is_plain else array.view(f"u{array.itemsize}")
    if array.flags.forc and array.size:  # several times faster than as_strided
        return np.ndarray(shape, array.dtype, bits, 0, strides)
    return as_strided(bits, shape, strides).view(array.dtype)
