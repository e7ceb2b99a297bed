"""The kernels for any arithmetic; see `kernels/ordered.cl`. One build serves all of a `Dot`."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from emugpu.backends.opencl import dpas
from emugpu.backends.opencl.binding import FACTORS, Placements, operand_types, varies_by_entry
from emugpu.backends.opencl.numbers import pack_numbers
from emugpu.backends.opencl.schedule import Command, Schedule, spans_of, whole_spans
from emugpu.backends.opencl.source import (
    FORMS,
    ROUNDINGS,
    Defines,
    assemble,
    numbered,
    step_names,
)
from emugpu.backends.opencl.table import KINDS, MAX_SCALES, Table
from emugpu.devices.dialect import Dialect
from emugpu.plans.launches import round_up
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType

# Rounding both counts up lets most plans share a program.
_OPERANDS_AT_A_TIME = 12
_SUMS_AT_A_TIME = 4

_STAGED_TERMS = 8
_STAGING_GROUP = 64
_PITCH_MULTIPLE = 16


def schedule(plan: Plan, dialect: Dialect, placements: Placements) -> Schedule:
    gemm, table = plan.gemm, Table(plan)
    operands = round_up(len(operand_types(plan)), _OPERANDS_AT_A_TIME)
    dot_file, defines = _dot(plan, dialect)
    places, words = _places(plan, placements, with_exponents=dot_file == "dot_unit")
    defines |= numbered("FORM", FORMS) | numbered("KIND", KINDS) | numbered("ROUND", ROUNDINGS)
    defines |= numbered("NUMBER_step", step_names())
    defines |= {
        "OPERANDS": operands,
        "STEPS": 0,
        "TYPE_OF(operand)": "call->numbers->layouts[operand].type",
        "IS_PACKED(operand)": "call->numbers->layouts[operand].packed",
        "MAX_SCALES": MAX_SCALES,
        "STACK_DEPTH": round_up(table.depth, _SUMS_AT_A_TIME),
        "STAGED_TERMS": _STAGED_TERMS,
        "UNROLL_TILES": dialect.gpu,
    }
    files = ("operands", "staging", "planes", dot_file, "ordered")
    source = assemble(plan, dialect, defines, files, (None, None, "long4", "long4", "int"))
    values = tuple(struct.pack("4q", *place) for place in places)

    def commands() -> Iterator[Command]:
        items = (gemm.k // _STAGED_TERMS + 1) * sum(place[1] for place in places)
        entries = gemm.batch if any(place[2] for place in places) else 1
        sizes = (round_up(items, _STAGING_GROUP), 1, entries), (_STAGING_GROUP, 1, 1)
        yield Command("stage", whole_spans(plan), *sizes, (*values, 0))
        for launch in plan.launches:
            block = table.blocks[launch.start_k == 0, launch.last_k_block]
            yield Command("gemm", spans_of(launch), launch.gws, launch.lws, (*values, block))

    numbers = pack_numbers(plan, placements, operands, with_scalars=False)
    return Schedule(source, numbers, operands, commands, 4 * words, bytes(table))


def _dot(plan: Plan, dialect: Dialect) -> tuple[str, Defines]:
    """The file that has the plan's instruction, and its defines."""
    dot = plan.arithmetic.dot
    defines: Defines = {"CELL_LANES": 1, "ITEM_M": 4, "ITEM_N": 4}
    defines["DOT_INTEGER"] = dot.kind == "integer"
    if plan.kernel and plan.kernel.uses_dpas:
        return "dot_dpas", defines | dpas.defines_of(plan, dialect)
    if dot.kind != "matrix":
        defines |= {"DOT_HALF": dot.accumulator == DType.F16, "WIDER_FACTORS": dot.wider_factors}
        return "dot_vector", defines
    unit = dot.unit_fields()
    defines |= {f"UNIT_{name}": f"({value})" for name, value in unit.items()}
    defines["UNIT_FIELDS"] = f"{{{', '.join(map(str, unit.values()))}}}"
    return "dot_unit" if dot.scales is None else "dot_block_scaled", defines


def _places(
    plan: Plan, placements: Placements, with_exponents: bool
) -> tuple[list[tuple[int, int, int, int]], int]:
    """The arguments place_a and place_b, and the words that both factors take."""
    gemm, places, start = plan.gemm, [], 0
    for name, rows in zip(FACTORS, (gemm.m, gemm.n), strict=True):
        pitch = round_up(rows, _PITCH_MULTIPLE)
        plane = pitch * (gemm.k + 1)
        entry = plane * (1 + with_exponents)
        batched = varies_by_entry(plan, placements, name)
        places.append((start, pitch, entry * batched, plane))
        start += entry * (gemm.batch if batched else 1)
    return places, start
