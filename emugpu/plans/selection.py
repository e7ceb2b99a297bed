"""How oneDNN 3.13 chose its kernel, for `explain` and for the time model."""

from __future__ import annotations

from typing import Literal, NamedTuple


class RankedKernel(NamedTuple):
    """A kernel of the catalogue that suits the problem. A lower `score` is better."""

    catalogue_id: int
    tile: str
    score: float
    microseconds: float | None  # None if the score is only a rank
    verdict: str


class Selection(NamedTuple):
    """The chosen kernel's split-K, in oneDNN's own field names, and the kernels ranked with it.

    If `route` is "other", the kernel only sums, and a second pass applies the epilogue.
    """

    route: Literal["gemmstone", "other"]
    swapped: bool  # whether src is the GEMM's A, as it is when the result is one column
    folded: bool  # whether src's batch entries were stacked into one matrix
    k0: int
    wg_k: int
    k_chunk: int
    stream_tiles: int
    stream_slabs: int
    score: float
    microseconds: float | None
    matches: int
    rivals: tuple[RankedKernel, ...]
