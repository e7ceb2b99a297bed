"""An order of summation as a route for the engine, whose fields `engine/records.pxd` explains."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from emugpu.backends.cpu.encoding import Numbers, Record, rounding_step
from emugpu.backends.cpu.engine import records
from emugpu.backends.cpu.engine.binding import StoredRoute
from emugpu.backends.cpu.engine.isa import STEP_NUMBERS
from emugpu.plans.dot import Dot
from emugpu.plans.launches import round_up
from emugpu.plans.order import Chain, Join, Open, Order
from emugpu.problem.dtypes import DType

_MOST_INTEGERS_IN_A_WORD = 4


class Route(NamedTuple):
    """`joinings` has, for each of the order's instructions, the number of its `Joining`."""

    stored: StoredRoute
    joinings: list[int]


class _Run(NamedTuple):
    position: int
    term: int
    count_: int
    step: int


def encode_route(order: Order, dot: Dot, numbers: Numbers) -> Route:
    alignment = _MOST_INTEGERS_IN_A_WORD if dot.kind == "integer" else dot.terms
    ops: list[Record] = []
    runs: list[_Run] = []
    joinings: dict[tuple[int, DType | None], tuple[int, Record]] = {}
    position = slots = 0
    for each in order.instructions:
        op = {"begin": position, "joining": 0, "starts": False, "term": 0}
        if isinstance(each, Chain):
            for terms in runs_of(order, each):
                _add_run(runs, _Run(position, terms.start, len(terms), terms.step))
                position += len(terms)
            position = round_up(position, alignment)
            op |= {"kind": records.CHAIN, "starts": each.starts}
        else:
            is_join = isinstance(each, Join)
            key = id(each.level), each.part_type if isinstance(each, Join) else None
            if key not in joinings:
                joinings[key] = len(joinings), _joining(each, numbers)
            op |= {"kind": records.JOIN if is_join else records.OPEN, "joining": joinings[key][0]}
            op["term"] = getattr(each, "term", 0)
        slots += -1 if op["kind"] == records.JOIN else 1
        ops.append(op | {"end": position, "slot": slots - 1})

    runs.append(_Run(position, 0, 0, 1))
    outline = _outline(order, ops, runs) | {"alignment": alignment}
    stored = StoredRoute(outline, ops, runs, [record for _, record in joinings.values()])
    return Route(stored, [op["joining"] for op in ops])


def runs_of(order: Order, chain: Chain) -> Iterator[range]:
    """A chain's terms, as few ranges."""
    if chain.begin == chain.end:
        return
    if order.terms is None:
        yield range(chain.begin, chain.end)
        return
    terms = order.terms[chain.begin : chain.end]
    gaps = np.diff(terms)
    step = int(gaps.min()) if gaps.size else 1
    for first, end in pairwise([0, *(np.flatnonzero(gaps != step) + 1).tolist(), len(terms)]):
        yield range(int(terms[first]), int(terms[end - 1]) + 1, step)


def _add_run(runs: list[_Run], run: _Run) -> None:
    last = runs[-1] if runs else None
    follows = last and (last.position + last.count_, last.term + last.count_ * last.step, last.step)
    if last and follows == (run.position, run.term, run.step):
        runs[-1] = last._replace(count_=last.count_ + run.count_)
    else:
        runs.append(run)


def _outline(order: Order, ops: list[Record], runs: list[_Run]) -> Record:
    is_solid = all(
        run.step == 1 and run.position + run.count_ == after.position
        for run, after in pairwise(runs)
    )
    edges = [op["end"] for op in ops] + [size for run in runs for size in (run.term, run.count_)]
    joins = (each for each in order.instructions if isinstance(each, Join))
    return {
        "positions": runs[-1].position,
        "op_count": len(ops),
        "run_count": len(runs) - 1,
        "slots": order.depth,
        "scaled_joins": sum(bool(join.level.scales) for join in joins),
        "first_length": next((op["end"] for op in ops if op["end"]), 0),
        "is_direct": is_solid and len(runs) <= 2,
        "is_in_eights": is_solid and math.gcd(*edges) % 8 == 0,
    }


def _joining(instruction: Open | Join, numbers: Numbers) -> Record:
    level, in_integers = instruction.level, instruction.type == DType.S32
    of_integers = isinstance(instruction, Join) and instruction.part_type == DType.S32
    stored_as = None if level.stored_as in (DType.F32, DType.S32) else level.stored_as
    from_s32 = of_integers and bool(not in_integers or level.scales or stored_as)
    to_s32 = in_integers and (from_s32 or not of_integers)
    add = "add_s32" if in_integers else "add" if stored_as else None
    return {
        "onto_dst": level.onto == "dst",
        "onto": -0.0 if level.onto == "nothing" and not in_integers else 0.0,
        "sums_integers": in_integers,
        "from_s32": from_s32,
        "fused": level.fused,
        "src_scale": numbers["src_scale" if "src_scale" in level.scales else None],
        "weights_scale": numbers["weights_scale" if "weights_scale" in level.scales else None],
        # A scale that is alone must come last, where it may be fused.
        "src_scale_is_first": level.scales[-1:] != ("src_scale",),
        "part_steps": [
            rounding_step(stored_as),
            STEP_NUMBERS["to_s32"] if to_s32 else records.NONE,
        ],
        "add_step": records.NONE if add is None else STEP_NUMBERS[add],
        "round_step": rounding_step(None if in_integers else instruction.type),
    }
