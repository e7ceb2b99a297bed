"""A product as a survey of cuBLAS knows it."""

from __future__ import annotations

from typing import NamedTuple

TYPES = ("f32", "tf32", "f16", "bf16", "f8_e4m3")
LAYOUTS = ("kk", "k-", "--", "-k")
"""One character for src and one for the weights: "k" if it is contiguous along k."""


class Shape(NamedTuple):
    """`batch` dense products of m by k and k by n, each with a row-major result."""

    type: str
    layout: str
    has_bias: bool
    batch: int
    m: int
    k: int
    n: int


class Choice(NamedTuple):
    """The kernel that cuBLAS runs for a shape, and its number of split-K partitions."""

    kernel: str
    parts: int = 1
