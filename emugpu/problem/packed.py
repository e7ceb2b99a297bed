"""4-bit elements as GPUs hold them: two in a byte."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from emugpu.problem.tensor import TensorDesc


@dataclass(frozen=True, eq=False)
class Packed:
    """A tensor whose elements lie in `buffer`, a flat array of bytes, as `desc` lays them out.

    Strides count elements, and the element at an even offset is the low half of its byte.
    """

    buffer: Any
    desc: TensorDesc
