"""The six element types."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import ml_dtypes
import numpy as np

from emugpu.errors import InvalidProblem


class DType(StrEnum):
    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"
    S32 = "s32"
    S8 = "s8"
    U8 = "u8"

    @property
    def numpy(self) -> np.dtype[Any]:
        return _TO_NUMPY[self]

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self in (DType.F32, DType.F16, DType.BF16)

    @property
    def is_8bit(self) -> bool:
        return self in (DType.S8, DType.U8)


_TO_NUMPY: dict[DType, np.dtype[Any]] = {
    DType.F32: np.dtype(np.float32),
    DType.F16: np.dtype(np.float16),
    DType.BF16: np.dtype(ml_dtypes.bfloat16),
    DType.S32: np.dtype(np.int32),
    DType.S8: np.dtype(np.int8),
    DType.U8: np.dtype(np.uint8),
}

# Both byte orders: the order of the bytes is a matter for whoever loads them.
FROM_NUMPY: dict[np.dtype[Any], DType] = {
    spelling: name
    for name, native in _TO_NUMPY.items()
    for spelling in (native, native.newbyteorder())
}


def as_dtype(value: Any, argument: str = "dtype") -> DType:
    """Read oneDNN's name of a type, or anything that NumPy takes for one of the six."""
    if isinstance(value, str) and value in _TO_NUMPY:
        return DType(value)
    expected = f"expected one of {', '.join(DType)}"
    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        raise InvalidProblem(f"{argument}: unknown type {value!r}; {expected}") from None
    if dtype in FROM_NUMPY:
        return FROM_NUMPY[dtype]
    nearest = "int32" if dtype.kind in "iub" else "float32"
    hint = f"; convert with .astype(numpy.{nearest})" if dtype.kind in "iubf" else ""
    raise InvalidProblem(f"{argument} is {dtype}; {expected}{hint}")
