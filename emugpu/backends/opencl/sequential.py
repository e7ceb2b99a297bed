"""Schedules for the sequential kernels: `reference`, `direct`, `pipelined` and `packed`."""

from __future__ import annotations

import math
from collections.abc import Iterator

from emugpu.backends.opencl.binding import Placements, operand_types
from emugpu.backends.opencl.call_info import pack_call_info
from emugpu.backends.opencl.packed import Packing, plan_packing
from emugpu.backends.opencl.schedule import Command, Schedule, spans_of
from emugpu.backends.opencl.sequential_defines import (
    access_defines,
    accumulator_kind,
    tiling_defines,
)
from emugpu.backends.opencl.source import (
    Defines,
    Source,
    assemble,
    epilogue_defines,
    operand_number,
)
from emugpu.devices.dialect import Dialect
from emugpu.devices.strategy import slm_bytes
from emugpu.plans.arithmetic import Staging
from emugpu.plans.opencl_kernel import KernelName, group_tile
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType


def schedule(plan: Plan, dialect: Dialect, placements: Placements, kernel: KernelName) -> Schedule:
    strategy = plan.strategy
    packing = plan_packing(plan, placements) if kernel == "packed" else Packing()

    def commands() -> Iterator[Command]:
        yield from packing.commands
        for launch in plan.launches:
            yield Command("gemm", spans_of(launch), *launch.grid, packing.descs)

    keeps_bytes = accumulator_kind(plan, kernel) == "DOT4"
    itemsize = 1 if keeps_bytes else plan.arithmetic.accumulator.itemsize
    return Schedule(
        _source(plan, dialect, placements, kernel),
        pack_call_info(plan, placements),
        commands,
        scratch_bytes=packing.scratch_bytes,
        local_bytes=0 if kernel == "reference" else slm_bytes(strategy, itemsize),
        sums_per_group=0 if kernel == "reference" else math.prod(group_tile(strategy)),
    )


def _source(plan: Plan, dialect: Dialect, placements: Placements, kernel: KernelName) -> Source:
    accumulator, options = accumulator_kind(plan, kernel), []
    defines: Defines = {f"ACC_{x}": x == accumulator for x in ("F32", "F16", "S32", "DOT4")}
    if accumulator == "DOT4" and dialect.integer_dot and not dialect.ptx:
        signs = plan.gemm.a_type[0] + plan.gemm.b_type[0]
        defines["INTEGER_DOT"] = f"dot_4x8packed_{signs}_{'uint' if signs == 'uu' else 'int'}"
        options.append("-cl-std=CL3.0")
    defines |= tiling_defines(plan, dialect, kernel)
    defines |= access_defines(plan, dialect, placements, kernel, int(defines["RUN_M"]))
    defines |= epilogue_defines(plan, bool(defines["UNROLL_TILES"]))
    names = list(operand_types(plan))
    defines |= _input_defines("A", plan.gemm.a_type, plan.arithmetic.weights, names)
    defines |= _input_defines("B", plan.gemm.b_type, plan.arithmetic.src, names)
    files = ("multiply_add", "operands", "epilogue", "inputs", kernel)
    last = (None, "long4", "long4") if kernel == "packed" else ()
    return assemble(plan, dialect, defines, files, last, options)


def _input_defines(side: str, type_: DType, staging: Staging, names: list[str]) -> Defines:
    defines: Defines = {
        "SIZE": type_.itemsize,
        "ZERO_POINT": operand_number(names, staging.zero_point),
        "SCALE": operand_number(names, staging.scale),
    }
    if type_.is_8bit:
        signed = type_ == DType.S8
        defines |= {
            "BYTES": "as_char4" if signed else "as_uchar4",
            "PTX_BYTE": f'"{type_}"',
            "PTX_WORD": '"s32"' if signed else '"u32"',
        }
    return {f"{side}_{name}": value for name, value in defines.items()}
