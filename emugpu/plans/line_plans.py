"""Plans of scans, sorts and scattered sums, which work on each line along one dimension."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Dim(NamedTuple):
    size: int
    strides: tuple[int, ...]  # in elements, for each operand


class Lines(NamedTuple):
    """The dimension that a line runs along, and the others, from the slowest."""

    along: Dim
    others: tuple[Dim, ...]


def lines_along(dim: int, shape: Sequence[int], *strides: Sequence[int]) -> Lines:
    dims = [Dim(size, tuple(each)) for size, *each in zip(shape, *strides, strict=True)]
    along = dims.pop(dim) if dims else Dim(1, (0,) * len(strides))
    return Lines(along, tuple(each for each in dims if each.size != 1))


@dataclass(frozen=True)
class Sklansky:
    """Each tile's first element gains the last result so far, or +0.

    Then, in groups of 2, 4, 8 and so on, the lower half's last element is added to the upper half.
    A tile of one element makes a plain chain.
    """

    tile: int


@dataclass(frozen=True)
class WarpScans:
    """A tile has `warps` of 32 threads, and a thread has a `run` of elements.

    A thread's first sum starts from those before it: tiles' and warps' totals are added in order,
    and a warp's threads' by Kogge and Stone's scan.
    """

    warps: int
    run: int


@dataclass(frozen=True)
class ScanPlan:
    """Running sums, each rounded to `type`. The operands are the output and the input."""

    type: str
    lines: Lines
    order: Sklansky | WarpScans


@dataclass(frozen=True)
class SortPlan:
    """Keeps the first `count` of each line, in the sense of `descending`, and may sort them.

    The operands are the values, their s64 indices, and the input. With `selects`, the list starts
    as those that beat the last one kept, and then those equal to it, each by index; there -0 is
    less than +0. It is then sorted by a bitonic network of width `network`, or stably if that is 0.
    """

    type: str
    lines: Lines
    descending: bool
    count: int
    selects: bool
    sorts: bool
    network: int


@dataclass(frozen=True)
class ScatterPlan:
    """Adds `alpha` times each element of a source to the target's at an index, in ascending order.

    The operands are the target, which is dense, the s64 indices and the source. `indexed` is the
    target's dimension that the indices choose in; its stride in `lines` is 0. Each product and sum
    is rounded to `type`. With `flushes`, a sum takes and gives subnormals as zeros. With
    `in_pairs`, the other half of a 16-bit element's word gains +0, which turns -0 into +0.
    """

    type: str
    lines: Lines
    indexed: Dim
    target_size: int
    alpha: float
    flushes: bool
    in_pairs: bool
