"""Which register, lane and warp of the GPU holds each element of a block."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from emugpu.errors import Unsupported

Steps = list[tuple[int, int]]
"""For each bit of a number, from the lowest: the axis along which it moves, and how far."""


class Layout(NamedTuple):
    registers: Steps
    lanes: Steps
    warps: Steps

    def along(self, axis: int) -> list[list[int]]:
        return [[step for each, step in steps if each == axis] for steps in self]


@lru_cache(maxsize=256)
def layout_of(type_: str, shape: tuple[int, ...]) -> Layout:
    """From a tensor's type, as Triton prints it. Bits that only repeat elements are left out."""
    text = re.sub(r"#ttg\.(\w+)<\{", r'{kind = "\1", ', type_[type_.index("#") : -1])
    encoding = json.loads(re.sub(r"(\w+) =", r'"\1":', text).replace("}>", "}"))
    return Layout(
        *([x for x in steps if 0 < x[1] < shape[x[0]]] for steps in _read(encoding, shape))
    )


def _read(encoding: dict[str, Any], shape: Sequence[int]) -> Layout:
    kind = encoding["kind"]
    if kind == "slice":
        dropped = encoding["dim"]
        parent = _read(encoding["parent"], [*shape[:dropped], 1, *shape[dropped:]])
        return Layout(*([(x - (x > dropped), n) for x, n in y if x != dropped] for y in parent))
    tiles = _Tiles(len(shape))
    order: Iterable[int] = range(len(shape))[::-1]
    if kind == "linear":
        for part, name in ((0, "register"), (1, "lane"), (2, "warp"), (2, "block")):
            for step in encoding[name]:
                tiles.grow(part, step.index(max(step)), 2, max(step))
    elif kind == "blocked":
        order = encoding["order"]
        for part, name in enumerate(("sizePerThread", "threadsPerWarp", "warpsPerCTA")):
            for axis in order:
                tiles.grow(part, axis, encoding[name][axis])
    elif encoding.get("parent", encoding)["kind"] == "nvidia_mma":
        _fragments(tiles, encoding)
    else:
        raise Unsupported(f"reductions and scans in Triton's layout {kind} are not emulated")
    for axis in order:
        tiles.grow(0, axis, shape[axis] // tiles.sizes[axis])
    return tiles.layout


class _Tiles:
    """A layout that is built from the smallest tile outwards."""

    def __init__(self, rank: int) -> None:
        self.layout, self.sizes = Layout([], [], []), [1] * rank

    def grow(self, part: int, axis: int, factor: int, step: int | None = None) -> None:
        step = self.sizes[axis] if step is None else step
        self.layout[part].extend((axis, step << bit) for bit in range(factor.bit_length() - 1))
        self.sizes[axis] = max(self.sizes[axis], step * factor)


def _fragments(tiles: _Tiles, encoding: dict[str, Any]) -> None:
    """The sums of a matrix instruction, or one of its operands."""
    mma, operand, rank = encoding.get("parent", encoding), encoding.get("opIdx"), len(tiles.sizes)
    inner, outer = (rank - 2, rank - 1) if operand == 1 else (rank - 1, rank - 2)
    for part, axis, factor in ((0, inner, encoding.get("kWidth", 2)), (1, inner, 4), (1, outer, 8)):
        tiles.grow(part, axis, factor)
    tiles.grow(0, outer, 1 if operand == 1 else 2)
    is_wgmma = mma["versionMajor"] == 3
    tiles.grow(0, inner, 2 if operand is not None else mma["instrShape"][1] // 8 if is_wgmma else 1)
    for axis in range(rank) if is_wgmma else range(rank)[::-1]:
        if operand is None or axis != inner:
            tiles.grow(2, axis, mma["warpsPerCTA"][axis])
