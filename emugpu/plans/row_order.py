"""The order in which a reduction takes the elements of a row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

WARP = 32


class Join(NamedTuple):
    """One level of a tree: `parts` partial results, `stride` apart, are joined from left to right.

    The partial results are read as an array [group][parts][stride], and become [group][stride].
    Empty ones fill up the last group.
    """

    parts: int
    stride: int = 1


@dataclass(frozen=True, kw_only=True)
class Edges:
    """How a kernel that loads aligned vectors takes the two ends of a row, one element a thread.

    Thread t continues partial result `t * spacing`. A row starts at `offset`, plus its index in
    each kept dimension times `strides`. If that is s > 0 past a multiple of `vector`, the row's
    first elements go to threads s to `head_threads - 1`. The *body* is the largest multiple of
    `body_multiple` elements that follows. The rest is dealt to the threads in turn, from 0.
    """

    vector: int
    offset: int
    strides: tuple[int, ...]
    head_threads: int
    body_multiple: int
    spacing: int = 1


@dataclass(frozen=True)
class RowOrder:
    """Element i of a row's body goes to partial result `(i // run) % partials`.

    Each partial result starts empty and takes its elements in order. Then `joins` leave one.
    Without `edges`, the whole row is its body.
    """

    partials: int
    joins: tuple[Join, ...]
    run: int = 1
    edges: Edges | None = None


def halve(count: int, stride: int = 1) -> tuple[Join, ...]:
    """Join each of the first half with its partner in the second, and repeat. `count` is 2**k."""
    return tuple(Join(2, stride * count >> level) for level in range(1, count.bit_length()))


def by_warps(threads: int) -> tuple[Join, ...]:
    """Halve each warp's threads, and then the warps' results."""
    return halve(WARP) + halve(threads // WARP)
