"""Reductions and scans, in the order that the block's layout gives them on the GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from emugpu.triton._elementwise import whole
from emugpu.triton._ir import Op
from emugpu.triton._layouts import layout_of
from emugpu.triton._numbers import fma
from emugpu.triton._target import RELEASE

Blocks = Sequence[Any]
"""One array for each operand. The axes that are being combined come first."""
Combine = Callable[[Blocks, Blocks], Blocks]


def reduce(op: Op, combine: Combine, operands: Blocks, capability: int) -> Blocks:
    """Each thread combines its registers. Then a butterfly combines lanes, and another warps."""
    axis, shape = op.number("axis"), op.operands[0].shape
    order, in_turn = _order(op, axis, capability)
    if len(operands) > len(op.results):
        combine = _add_products
    lines = [np.moveaxis(whole(x, shape), axis, 0)[order] for x in operands]
    parts = zip(*(x.reshape(in_turn, -1, *x.shape[1:]) for x in lines), strict=True)
    blocks: Blocks = next(parts)
    for part in parts:
        blocks = combine(blocks, part)
    while half := len(blocks[0]) // 2:
        blocks = combine([x[:half] for x in blocks], [x[half:] for x in blocks])
    return [x[0] for x in blocks[: len(op.results)]]


@lru_cache(maxsize=256)
def _order(op: Op, axis: int, capability: int) -> tuple[Any, int]:
    """The axis in the order that `reduce` needs, and how many parts are first added in turn."""
    layout = layout_of(op.operands[0].type, op.operands[0].shape)
    registers, lanes, warps = layout.along(axis)
    in_turn = 2 ** len(registers) if RELEASE < (3, 8) else 1  # Later releases use a tree.
    if in_turn > 1:
        registers.reverse()
    elif _is_packed(op, capability) and registers and layout.registers[0][0] == axis:
        registers.append(registers.pop(0))
    order = np.zeros(1, np.intp)
    for step in dict.fromkeys((*registers, *lanes[::-1], *warps[::-1])):
        order = np.stack([order, order ^ step], -1).ravel()
    return order, in_turn


def _is_packed(op: Op, capability: int) -> bool:
    """Whether a thread combines two registers at a time, in one packed instruction."""
    names, size = [each.name for each in op.regions[0][0].ops[:-1]], op.operands[0].dtype.itemsize
    has_pairs = size == 2 or (size == 4 and capability >= 100)
    return has_pairs and names in (["arith.addf"], ["arith.mulf"])


def _add_products(left: Blocks, right: Blocks) -> Blocks:
    """A term that is a product comes with its factors, until its first addition."""
    if len(left) > 1:
        return [fma(left[1], left[2], right[0])]
    return [fma(right[1], right[2], left[0]) if len(right) > 1 else left[0] + right[0]]


def scan(op: Op, combine: Combine, operands: Blocks) -> Blocks:
    """Threads scan their runs, warps scan the runs' totals, and the warps follow in turn."""
    axis, shape = op.number("axis"), op.operands[0].shape
    _, lanes, warps = layout_of(op.operands[0].type, shape).along(axis)
    sizes = -1, 2 ** len(lanes), min([*lanes, *warps, shape[axis]])
    direction = -1 if op.find(r"reverse = (true)") else 1
    lines = [np.moveaxis(whole(x, shape), axis, 0)[::direction] for x in operands]
    blocks = [x.copy().reshape(*sizes, *x.shape[1:]) for x in lines]
    if len(operands) > len(op.results):
        is_product = np.ones(blocks[0].shape, np.bool_)
        is_product[:, 0, -1] = sizes[2] > 1  # A select hides this product from later additions.
        blocks, combine = [*blocks, is_product], _add_product
    _scan_in_place(blocks, combine)
    blocks = blocks[: len(op.results)]
    return [np.moveaxis(x.reshape(lines[0].shape)[::direction], 0, axis) for x in blocks]


def _add_product(left: Blocks, right: Blocks) -> Blocks:
    term, a, b, is_product = right
    return np.where(is_product, fma(a, b, left[0]), left[0] + term), a, b, np.False_


def _scan_in_place(blocks: Blocks, combine: Combine) -> None:
    """The blocks' axes are the warp's turn, the lane, and the place in the lane's run."""
    turns, lanes, run = blocks[0].shape[:3]

    def add(source: Any, target: Any) -> None:
        totals = combine([x[source] for x in blocks], [x[target] for x in blocks])
        for block, total in zip(blocks, [np.array(x) for x in totals], strict=True):
            block[target] = total

    for place in range(1, run):
        add(np.s_[:, :, place - 1], np.s_[:, :, place])
    for gap in (2**bit for bit in range(lanes.bit_length() - 1)):
        add(np.s_[:, :-gap, -1], np.s_[:, gap:, -1])
    for turn in range(1, turns):
        add(np.s_[turn - 1, -1:, -1], np.s_[turn, :, -1])
    add(np.s_[:, :-1, -1:], np.s_[:, 1:, :-1])
    add(np.s_[:-1, -1, -1:], np.s_[1:, 0, :-1])
