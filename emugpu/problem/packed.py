"""4-bit elements as GPUs hold them: two in a byte."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import DType, types_by_numpy
from emugpu.problem.foreign import from_torch, is_resident, is_torch
from emugpu.problem.gemm_desc import is_transposed
from emugpu.problem.tensor import TensorDesc, format_shape, is_runtime, span, view_desc

_TYPES = ", ".join(type_ for type_ in DType if type_.bits == 4)


@dataclass(frozen=True, eq=False, repr=False)
class Packed:
    """A 4-bit tensor stored in `buffer`, in the layout that `desc` gives. Nothing is copied.

    `buffer` is any contiguous array or bytes. Strides count elements, and the element at an even
    offset is the low half of its byte.
    """

    buffer: Any
    desc: TensorDesc

    def __post_init__(self) -> None:
        desc = self.desc
        if not isinstance(desc, TensorDesc) or desc.type.bits != 4:
            raise InvalidProblem(f"Packed's desc is {desc!r}; expected a TensorDesc of {_TYPES}")
        if desc.blocks or is_runtime(desc):
            raise InvalidProblem(f"Packed's desc is {desc}; expected known sizes and no blocks")
        buffer, needed = _as_bytes(self.buffer), desc.type.bytes_of(span(desc))
        if buffer.nbytes < needed:
            raise InvalidProblem(
                f"the packed buffer is too short: it has {buffer.nbytes} bytes, and "
                f"{format_shape(desc.shape)} {desc.type} with strides {desc.strides} "
                f"needs the shape ({needed},)"
            )
        self.__dict__["buffer"] = buffer

    @property
    def shape(self) -> tuple[int, ...]:
        return self.desc.shape

    @property
    def strides(self) -> tuple[int, ...]:
        return self.desc.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.desc.dtype

    @property
    def ndim(self) -> int:
        return self.desc.ndim

    @property
    def T(self) -> Packed:
        """The same buffer with the last two dims exchanged."""
        shape, strides = ((*x[:-2], *x[:-3:-1]) for x in (self.shape, self.strides))
        return Packed(self.buffer, view_desc(shape, self.desc.type, strides))

    def unpack(self) -> np.ndarray:
        """A new ml_dtypes array, one element per byte, with the same strides."""
        return as_strided(self._nibbles(), self.shape, self.strides).view(self.dtype)

    def _store(self, values: np.ndarray) -> None:
        nibbles = self._nibbles()
        as_strided(nibbles, self.shape, self.strides)[...] = values.view(np.uint8) & 15
        self.buffer[: nibbles.size // 2] = nibbles[::2] | nibbles[1::2] << 4

    def _nibbles(self) -> np.ndarray:
        used = self.buffer[: self.desc.type.bytes_of(span(self.desc))]
        used = used.get().view(np.uint8) if is_resident(used) else used
        nibbles = np.empty(2 * used.size, np.uint8)
        np.bitwise_and(used, 15, out=nibbles[::2])
        np.right_shift(used, 4, out=nibbles[1::2])
        return nibbles

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.unpack(), dtype)

    def __repr__(self) -> str:
        return f"Packed({self.buffer.nbytes} bytes, {self.desc})"


def pack(array: Any) -> Packed:
    """An int4, uint4 or float4_e2m1fn array in half its memory. A transposed one stays so."""
    array = from_torch(array, "pack's array") if is_torch(array) else np.asarray(array)
    type_ = types_by_numpy().get(array.dtype)
    if type_ is None or type_.bits != 4:
        raise InvalidProblem(
            f"pack's array is {array.dtype}; expected ml_dtypes.int4, uint4 or float4_e2m1fn"
        )
    if array.ndim > 1 and is_transposed(view_desc(array.shape, type_, array.strides)):
        return _pack_row_major(array.mT, type_).T
    return _pack_row_major(array, type_)


def _pack_row_major(array: np.ndarray, type_: DType) -> Packed:
    nibbles = np.ravel(array.view(np.uint8))
    buffer = nibbles[::2] & 15
    buffer[: nibbles.size // 2] |= nibbles[1::2] << 4
    return Packed(buffer, TensorDesc(array.shape, type_))


def _as_bytes(buffer: Any) -> Any:
    if is_resident(buffer):
        return buffer
    if is_torch(buffer):
        buffer = from_torch(buffer, "the packed buffer")
    if isinstance(buffer, np.ndarray) and buffer.dtype in types_by_numpy():
        if types_by_numpy()[buffer.dtype].bits == 4:
            raise InvalidProblem(f"the packed buffer is {buffer.dtype}; use emugpu.pack on it")
        buffer = buffer.view(f"u{buffer.itemsize}")
    try:
        return np.frombuffer(buffer, np.uint8)
    except (TypeError, ValueError, BufferError) as error:
        raise InvalidProblem(f"the packed buffer is not contiguous bytes: {error}") from None
