"""`reorder`: the same elements in another layout."""

from __future__ import annotations

from typing import Any

import numpy as np

from emugpu.api.host import require_memory
from emugpu.api.operands import as_tensor, restrided
from emugpu.errors import InvalidProblem
from emugpu.float_mode import in_default_float_mode
from emugpu.lowering.layout import Layout
from emugpu.problem.dtypes import DType, types_by_numpy
from emugpu.problem.tensor import TensorDesc, format_shape


@in_default_float_mode
def reorder(buffer: Any, from_desc: TensorDesc, to_desc: TensorDesc) -> np.ndarray:
    """A new flat buffer, laid out as `to_desc`, with zeros in its padding and gaps.

    `buffer` is a flat array of at least `from_desc.buffer_size` elements. If the two types
    differ, values go through f32, round to nearest even, and saturate in an integer type.

    Raises:
        InvalidProblem: The shapes differ, or the buffer does not fit `from_desc`.
    """
    _check_descs(from_desc, to_desc)
    source = _flat(buffer, from_desc)
    require_memory(to_desc.buffer_size * to_desc.dtype.itemsize, f"a buffer for {to_desc}")
    result = np.zeros(to_desc.buffer_size, to_desc.dtype)
    if result.size:
        values = _by_block(source, from_desc).reshape(from_desc.padded_shape)
        values = np.asarray(values[tuple(map(slice, from_desc.shape))])
        if to_desc.type != from_desc.type:
            values = _converted(values, to_desc.type)
        if to_desc.padded_shape != values.shape:
            ends = zip(to_desc.padded_shape, values.shape, strict=True)
            values = np.pad(values, [(0, padded - size) for padded, size in ends])
        target = _by_block(result, to_desc)
        target[...] = values.reshape(target.shape)
    return result


def _check_descs(from_desc: TensorDesc, to_desc: TensorDesc) -> None:
    for name, desc in (("from_desc", from_desc), ("to_desc", to_desc)):
        if not isinstance(desc, TensorDesc):
            raise InvalidProblem(f"{name} is {desc!r}; expected an emugpu.TensorDesc")
    if from_desc.shape != to_desc.shape:
        raise InvalidProblem(
            f"shapes disagree: from_desc is {format_shape(from_desc.shape)} "
            f"and to_desc is {format_shape(to_desc.shape)}"
        )
    dims = zip(to_desc.shape, to_desc.strides, strict=True)
    if any(size > 1 and stride == 0 for size, stride in dims):
        raise InvalidProblem(
            f"to_desc overlaps itself: its strides {to_desc.strides} "
            "give several elements the same memory"
        )


def _flat(buffer: Any, desc: TensorDesc) -> np.ndarray:
    array = as_tensor(buffer, "buffer")
    if not isinstance(array, np.ndarray):
        raise InvalidProblem(f"buffer is a {type(buffer).__name__}; expected a NumPy array")
    if types_by_numpy().get(array.dtype) != desc.type:
        raise InvalidProblem(f"buffer is {array.dtype}, but from_desc is {desc.dtype}")
    if array.ndim > 1 and not array.flags.c_contiguous:
        raise InvalidProblem(
            f"buffer is a strided view of shape {format_shape(array.shape)}; expected a flat array"
        )
    if array.size < desc.buffer_size:
        raise InvalidProblem(
            f"buffer is too short: it has {array.size} elements, "
            f"and {desc} takes {desc.buffer_size}"
        )
    return array.reshape(-1)


def _by_block(flat: np.ndarray, desc: TensorDesc) -> np.ndarray:
    """A view with an axis for each block, ordered so that it reshapes to the padded shape."""
    outermost_first = Layout.from_desc(desc).blocks[::-1]
    blocks = sorted(outermost_first, key=lambda block: block.dim)
    strides = tuple((block.stride or 0) * flat.strides[0] for block in blocks)
    return np.asarray(restrided(flat, tuple(block.size for block in blocks), strides))


def _converted(values: np.ndarray, type_: DType) -> np.ndarray:
    with np.errstate(all="ignore"):
        values = values.astype(np.float32)
        if not type_.is_float:
            limits = type_.limits
            whole = np.nan_to_num(np.rint(values)).astype(np.float64)
            values = np.clip(whole, int(limits.min), int(limits.max))
        return np.asarray(values).astype(type_.numpy)
