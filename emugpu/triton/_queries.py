"""The operations that ask or tell about a program: its number, its prints and its assertions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from emugpu.triton._elementwise import Function, whole
from emugpu.triton._ir import Op
from emugpu.triton._launch import Program
from emugpu.triton._numbers import unsigned


def _program_id(op: Op) -> Function:
    axis = "xyz".index(op.find(r"([xyz])"))
    if op.name == "tt.get_program_id":
        return lambda program: np.int32(program.id[axis])
    return lambda program: np.int32(program.launch.grid[axis])


def _print(op: Op) -> Function:
    prefix, in_hex = op.string(), op.find(r"hex = (true)")
    signs = op.find(r"isSigned = array<i32:([^>]*)>").split(",")

    def text(value: Any, index: int) -> str:
        if in_hex or op.operands[index].is_pointer:
            return f"0x{int(unsigned(value)):0{2 * value.dtype.itemsize}x}"
        if value.dtype.kind in "bi":
            return str(int(value if int(signs[index]) else unsigned(value)))
        return f"{float(value):f}"

    def show(program: Program, *blocks: Any) -> None:
        if not blocks:
            print(f"pid {program.id}{prefix}")
        for index, block in enumerate(blocks):
            operand = f"(operand {index}) " if len(blocks) > 1 else ""
            shape = op.operands[index].shape
            for at, value in np.ndenumerate(whole(block, shape)):
                place = ", ".join(f"{x:{len(str(n - 1))}}" for x, n in zip(at, shape, strict=True))
                print(f"pid {program.id} idx ({place}){prefix}{operand}{text(value, index)}")

    return show


def _assert(op: Op) -> Function:
    def check(program: Program, holds: Any) -> None:
        if not holds.all():
            raise RuntimeError(
                f"{op.place}: device-side assert triggered in program {program.id}: {op.string()}"
            )

    return check


BUILDERS: dict[str, Callable[[Op], Function]] = {
    "tt.get_program_id": _program_id,
    "tt.get_num_programs": _program_id,
    "tt.print": _print,
    "tt.assert": _assert,
}
