"""A tensor's layout, as PyTorch's own kernels see it."""

from __future__ import annotations

from typing import NamedTuple

OFFSET_PERIOD = 16
"""No kernel's order depends on more of an offset than its remainder by this."""


class Strided(NamedTuple):
    """`type` is a `DType`, or "bool", "s16", "s64" or "f64". `strides` and `offset` count elements.

    `offset` is the first element's distance from the start of its storage, which a GPU aligns,
    modulo `OFFSET_PERIOD`. It decides orders of summation, and is not part of any address.
    """

    type: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
