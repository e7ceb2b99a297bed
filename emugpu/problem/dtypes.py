"""The element types. `numerics/types.h` defines their conversions, under the same names.

ml_dtypes takes longer to import than all of emugpu, so it is imported when a type first needs it.
"""

from __future__ import annotations

import math
from enum import StrEnum
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np

from emugpu.errors import InvalidProblem


class DType(StrEnum):
    """oneDNN's name of a type, with its size in bits, its kind and NumPy's name for it."""

    F32 = "f32", 32, "float", "float32"
    F16 = "f16", 16, "float", "float16"
    BF16 = "bf16", 16, "float", "bfloat16"
    S32 = "s32", 32, "integer", "int32"
    S8 = "s8", 8, "integer", "int8"
    U8 = "u8", 8, "integer", "uint8"
    S4 = "s4", 4, "integer", "int4"
    U4 = "u4", 4, "integer", "uint4"
    F8_E4M3 = "f8_e4m3", 8, "float", "float8_e4m3fn"
    F8_E5M2 = "f8_e5m2", 8, "float", "float8_e5m2"
    F4_E2M1 = "f4_e2m1", 4, "float", "float4_e2m1fn"
    E8M0 = "e8m0", 8, "float", "float8_e8m0fnu"

    bits: int
    kind: Literal["float", "integer"]
    numpy_name: str

    def __new__(cls, name: str, bits: int = 0, kind: Any = None, numpy_name: str = "") -> DType:
        member = str.__new__(cls, name)
        member._value_, member.bits, member.kind, member.numpy_name = name, bits, kind, numpy_name
        return member

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if hasattr(np, self.numpy_name):
            return np.dtype(self.numpy_name)
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, self.numpy_name)
        return np.dtype(scalar)

    @property
    def itemsize(self) -> int:
        """The bytes of an element in a NumPy array, where a 4-bit one has a byte of its own."""
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_8bit(self) -> bool:
        """Whether it is s8 or u8."""
        return self.kind == "integer" and self.bits == 8

    @property
    def limits(self) -> Any:
        """NumPy's `finfo` or `iinfo` of the type."""
        import ml_dtypes

        describe: Any = ml_dtypes.finfo if self.is_float else ml_dtypes.iinfo
        return describe(self.numpy)

    @property
    def smallest(self) -> float:
        """The smallest subnormal. `finfo` caches 0 for it, if first called under flush-to-zero."""
        return math.ldexp(1.0, int(self.limits.minexp - self.limits.nmant))

    def bytes_of(self, count: int) -> int:
        """The bytes that `count` elements take on a GPU, where two 4-bit ones share a byte."""
        return -(-count * self.bits // 8)


FP8 = (DType.F8_E4M3, DType.F8_E5M2)


@cache
def types_by_numpy() -> dict[np.dtype[Any], DType]:
    """Both byte orders map to the same type; the code that loads an array handles its order."""
    return {each: type_ for type_ in DType for each in (type_.numpy, type_.numpy.newbyteorder())}


def as_dtype(value: Any, argument: str = "dtype") -> DType:
    """The type for a oneDNN type name, or for anything that `numpy.dtype` accepts."""
    if isinstance(value, str) and value in tuple(DType):
        return DType(value)
    known = types_by_numpy()  # first, so that NumPy knows names such as "bfloat16"
    expected = f"expected one of {', '.join(DType)}"
    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        raise InvalidProblem(f"{argument}: unknown type {value!r}; {expected}") from None
    if dtype in known:
        return known[dtype]
    nearest = "int32" if dtype.kind in "iub" else "float32"
    hint = f"; convert with .astype(numpy.{nearest})" if dtype.kind in "iubf" else ""
    raise InvalidProblem(f"{argument} is {dtype}; {expected}{hint}")
