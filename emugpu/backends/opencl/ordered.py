"""The schedule for `kernels/ordered.cl`, which runs any arithmetic with one build per `Dot`."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from emugpu.backends.opencl import dpas
from emugpu.backends.opencl.binding import INPUTS, Placements, operand_types, varies_over_batch
from emugpu.backends.opencl.call_info import pack_call_info
from emugpu.backends.opencl.ordered_table import KINDS, MAX_SCALES, OrderedTable
from emugpu.backends.opencl.schedule import Command, Schedule, spans_of, whole_spans
from emugpu.backends.opencl.source import (
    FORMS,
    ROUNDINGS,
    Defines,
    assemble,
    initializer,
    numbered,
    step_names,
)
from emugpu.devices.dialect import Dialect
from emugpu.plans.launches import round_up
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType

# The number of operands and the stack's depth are rounded up, so that most plans share a program.
_OPERANDS_MULTIPLE = 12
_DEPTH_MULTIPLE = 4

_PACK_K = 8
_PACK_GROUP = 64
_PITCH_MULTIPLE = 16


def schedule(plan: Plan, dialect: Dialect, placements: Placements) -> Schedule:
    gemm, table = plan.gemm, OrderedTable(plan)
    operands = round_up(len(operand_types(plan)), _OPERANDS_MULTIPLE)
    dot_file, defines = _dot(plan, dialect)
    with_exponents = dot_file == "dot_unit" and plan.arithmetic.dot.scales is None
    descs, words = _descs(plan, placements, with_exponents)
    defines |= numbered("FORM", FORMS) | numbered("KIND", KINDS) | numbered("ROUND", ROUNDINGS)
    defines |= numbered("NUMBER_step", step_names())
    defines |= {
        "OPERANDS": operands,
        "STEPS": 0,
        "TYPE_OF(operand)": "call->info->layouts[operand].type",
        "IS_PACKED(operand)": "call->info->layouts[operand].packed",
        "MAX_SCALES": MAX_SCALES,
        "STACK_DEPTH": round_up(table.depth, _DEPTH_MULTIPLE),
        "PACK_K": _PACK_K,
        "DOT_CONVERTS": with_exponents or dot_file == "dot_dpas",
        "UNROLL_TILES": dialect.gpu,
    }
    files = ("operands", "dequantize", "ordered_inputs", dot_file, "ordered")
    source = assemble(plan, dialect, defines, files, (None, None, "long4", "long4", "int"))
    values = tuple(struct.pack("4q", *desc) for desc in descs)

    def commands() -> Iterator[Command]:
        items = (gemm.k // _PACK_K + 1) * sum(desc[1] for desc in descs)
        entries = gemm.batch if any(desc[2] for desc in descs) else 1
        sizes = (round_up(items, _PACK_GROUP), 1, entries), (_PACK_GROUP, 1, 1)
        yield Command("pack", whole_spans(plan), *sizes, (*values, 0))
        for launch in plan.launches:
            block = table.blocks[launch.start_k == 0, launch.last_k_block]
            yield Command("gemm", spans_of(launch), *launch.grid, (*values, block))

    info = pack_call_info(plan, placements, operands, with_scalars=False)
    return Schedule(source, info, commands, 4 * words, bytes(table), min_buffers=operands)


def _dot(plan: Plan, dialect: Dialect) -> tuple[str, Defines]:
    """The .cl file that implements the plan's multiply-add instruction, and its defines."""
    dot = plan.arithmetic.dot
    defines: Defines = {"DOT_LANES": 1, "ITEM_M": 4, "ITEM_N": 4}
    defines["DOT_INTEGER"] = dot.kind == "integer"
    if plan.kernel and plan.kernel.uses_dpas:
        return "dot_dpas", defines | dpas.defines_of(plan, dialect)
    if dot.kind != "matrix":
        defines |= {"DOT_HALF": dot.accumulator == DType.F16, "WIDER_INPUTS": dot.wider_factors}
        return "dot_vector", defines
    unit = dot.unit_fields()
    defines |= {f"UNIT_{name}": f"({value})" for name, value in unit.items()}
    defines["UNIT_FIELDS"] = initializer(unit.values())
    return "dot_unit", defines


def _descs(
    plan: Plan, placements: Placements, with_exponents: bool
) -> tuple[list[tuple[int, int, int, int]], int]:
    """The kernel arguments desc_a and desc_b, and the size of both packed inputs in words."""
    gemm, descs, start = plan.gemm, [], 0
    for name, rows in zip(INPUTS, (gemm.m, gemm.n), strict=True):
        pitch = round_up(rows, _PITCH_MULTIPLE)
        matrix = pitch * (gemm.k + 1)
        entry = matrix * (1 + with_exponents)
        batched = varies_over_batch(plan, placements, name)
        descs.append((start, pitch, entry * batched, matrix))
        start += entry * (gemm.batch if batched else 1)
    return descs, start
