"""Compiles an order of summation into a reduction program, which `engine/records.pxd` describes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from emugpu.backends.cpu.encoding import Numbers, Record, rounding_step
from emugpu.backends.cpu.engine import records
from emugpu.backends.cpu.engine.binding import StoredProgram
from emugpu.backends.cpu.engine.isa import STEP_NUMBERS
from emugpu.plans.dot import Dot
from emugpu.plans.launches import round_up
from emugpu.plans.reduction_program import Accumulate, Combine, Init, ReductionProgram
from emugpu.problem.dtypes import DType

_MOST_INTEGERS_IN_A_WORD = 4


class EncodedProgram(NamedTuple):
    """A reduction program. `rules` has the index of each instruction's `CombineRule` in it."""

    stored: StoredProgram
    rules: list[int]


class _Run(NamedTuple):
    position: int
    k: int
    count_: int
    step: int


def encode_program(order: ReductionProgram, dot: Dot, numbers: Numbers) -> EncodedProgram:
    alignment = _MOST_INTEGERS_IN_A_WORD if dot.kind == "integer" else dot.terms
    ops: list[Record] = []
    runs: list[_Run] = []
    rules: dict[tuple[int, DType | None], tuple[int, Record]] = {}
    position = slots = 0
    for each in order.instructions:
        op = {"begin": position, "rule": 0, "starts": False, "k": 0}
        if isinstance(each, Accumulate):
            for piece in each.pieces:
                for indices in runs_of(order, piece):
                    _add_run(runs, _Run(position, indices.start, len(indices), indices.step))
                    position += len(indices)
                position = round_up(position, alignment)
            op |= {"kind": records.ACCUMULATE, "starts": each.starts}
        else:
            key = id(each.level), each.part_type if isinstance(each, Combine) else None
            if key not in rules:
                rules[key] = len(rules), _combine_rule(each, numbers)
            op |= {"kind": records.INIT, "rule": rules[key][0]}
            if isinstance(each, Combine):
                op |= {"kind": records.COMBINE, "k": each.k}
        slots += -1 if op["kind"] == records.COMBINE else 1
        ops.append(op | {"end": position, "slot": slots - 1})

    runs.append(_Run(position, 0, 0, 1))
    summary = _summary(order, ops, runs) | {"alignment": alignment}
    stored = StoredProgram(summary, ops, runs, [record for _, record in rules.values()])
    return EncodedProgram(stored, [op["rule"] for op in ops])


def runs_of(order: ReductionProgram, positions: range) -> Iterator[range]:
    """The k indices at some positions of one accumulation, as evenly spaced ranges."""
    if not positions:
        return
    if order.k_indices is None:
        yield positions
        return
    indices = order.k_indices[positions.start : positions.stop]
    gaps = np.diff(indices)
    step = int(gaps.min()) if gaps.size else 1
    for first, end in pairwise([0, *(np.flatnonzero(gaps != step) + 1).tolist(), len(indices)]):
        yield range(int(indices[first]), int(indices[end - 1]) + 1, step)


def _add_run(runs: list[_Run], run: _Run) -> None:
    """Append a run, or extend the last one if the new run continues it."""
    last = runs[-1] if runs else None
    follows = last and (last.position + last.count_, last.k + last.count_ * last.step, last.step)
    if last and follows == (run.position, run.k, run.step):
        runs[-1] = last._replace(count_=last.count_ + run.count_)
    else:
        runs.append(run)


def _summary(order: ReductionProgram, ops: list[Record], runs: list[_Run]) -> Record:
    """The facts about a program from which the engine chooses its schedule."""
    is_dense = all(
        run.step == 1 and run.position + run.count_ == after.position
        for run, after in pairwise(runs)
    )
    edges = [op["end"] for op in ops] + [size for run in runs for size in (run.k, run.count_)]
    combines = (each for each in order.instructions if isinstance(each, Combine))
    return {
        "positions": runs[-1].position,
        "op_count": len(ops),
        "run_count": len(runs) - 1,
        "slots": order.depth,
        "scaled_combines": sum(bool(each.level.scales) for each in combines),
        "first_length": next((op["end"] for op in ops if op["end"]), 0),
        "is_identity": is_dense and len(runs) <= 2,
        "is_8_aligned": is_dense and math.gcd(*edges) % 8 == 0,
    }


def _combine_rule(instruction: Init | Combine, numbers: Numbers) -> Record:
    """Encode how an instruction's level initialises its total and adds partial sums to it."""
    level, in_integers = instruction.level, instruction.type == DType.S32
    of_integers = isinstance(instruction, Combine) and instruction.part_type == DType.S32
    stored_as = None if level.stored_as in (DType.F32, DType.S32) else level.stored_as
    from_s32 = of_integers and bool(not in_integers or level.scales or stored_as)
    to_s32 = in_integers and (from_s32 or not of_integers)
    add = "add_s32" if in_integers else "add" if stored_as else None
    add = add if level.beta == 1 else "fused_scale"
    return {
        "onto": numbers[level.onto if level.onto in ("dst", "bias") else None],
        "initial": -0.0 if level.onto == "nothing" and not in_integers else 0.0,
        "beta": level.beta,
        "sums_integers": in_integers,
        "from_s32": from_s32,
        "fused": level.fused,
        "src_scale": numbers["src_scale" if "src_scale" in level.scales else None],
        "weights_scale": numbers["weights_scale" if "weights_scale" in level.scales else None],
        # A single scale must be applied last, since only the last multiplication can be fused.
        "src_scale_is_first": level.scales[-1:] != ("src_scale",),
        "partial_steps": [
            rounding_step(stored_as),
            STEP_NUMBERS["to_s32"] if to_s32 else records.NONE,
        ],
        "add_step": records.NONE if add is None else STEP_NUMBERS[add],
        "round_step": rounding_step(None if in_integers else instruction.type),
    }
