"""oneDNN's format tags, such as `ba` and `AB16b16a`."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from string import ascii_lowercase

from emugpu.errors import InvalidProblem

InnerBlocks = tuple[tuple[int, int], ...]
"""(dim, size) of each inner block, outermost first."""

_TAG = re.compile(r"([a-lA-L]+)((?:[1-9][0-9]{0,8}[a-l])*)")


def parse_tag(tag: str, rank: int) -> tuple[list[int], InnerBlocks]:
    """The dims from outermost to innermost, and the inner blocks."""
    match = _TAG.fullmatch(tag) if isinstance(tag, str) else None
    letters = ascii_lowercase[:rank]
    if match is None or sorted(match[1].lower()) != list(letters):
        raise InvalidProblem(
            f"unknown tag {tag!r}: expected each of the letters {letters!r} once, outermost "
            "first, then any inner blocks, as in 'ba' or 'AB16b16a'"
        )
    blocks = re.findall(r"(\d+)([a-l])", match[2])
    if {letter for _, letter in blocks} != {c.lower() for c in match[1] if c.isupper()}:
        raise InvalidProblem(
            f"unknown tag {tag!r}: exactly the dims that have inner blocks must be upper case"
        )
    order = [letters.index(letter) for letter in match[1].lower()]
    return order, tuple((letters.index(letter), int(size)) for size, letter in blocks)


def block_size(blocks: InnerBlocks, dim: int) -> int:
    return math.prod(size for blocked, size in blocks if blocked == dim)


def dense_strides(
    shape: Sequence[int], order: Sequence[int] | None = None, blocks: InnerBlocks = ()
) -> tuple[int, ...]:
    """The strides of a dense layout. A stride that depends on a run-time dim is `RUNTIME`."""
    strides = [RUNTIME] * len(shape)
    stride = math.prod(size for _, size in blocks)
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = stride
        if shape[dim] == RUNTIME:
            break
        stride *= max(1, -(-shape[dim] // block_size(blocks, dim)))
    return tuple(strides)


RUNTIME = -(2**63)
"""oneDNN's marker for a dim or a stride that is only known at execution."""
