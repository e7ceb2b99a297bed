"""The kernels for one chain of plain terms: reference, direct, pipelined and packed."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from emugpu.backends.opencl.binding import Placements, operand_types
from emugpu.backends.opencl.numbers import pack_numbers
from emugpu.backends.opencl.packing import plan_packing
from emugpu.backends.opencl.schedule import Command, Schedule, spans_of, whole_spans
from emugpu.backends.opencl.source import (
    Defines,
    Source,
    assemble,
    epilogue_defines,
    operand_number,
)
from emugpu.backends.opencl.specialise import access_defines, chain_of, tiling_defines
from emugpu.devices.dialect import Dialect
from emugpu.devices.strategy import slm_bytes
from emugpu.plans.arithmetic import Staging
from emugpu.plans.opencl_kernel import KernelName
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType


def schedule(plan: Plan, dialect: Dialect, placements: Placements, kernel: KernelName) -> Schedule:
    strategy = plan.strategy
    packing = plan_packing(plan, placements) if kernel == "packed" else None
    places = tuple(struct.pack("4q", *place) for place in packing.places) if packing else ()

    def commands() -> Iterator[Command]:
        if packing and packing.totals:
            yield Command("clear_totals", whole_spans(plan), (packing.totals, 1, 1), None, places)
        if packing and plan.gemm.k:
            yield Command("pack", whole_spans(plan), packing.gws, packing.lws, places)
        for launch in plan.launches:
            yield Command("gemm", spans_of(launch), launch.gws, launch.lws, places)

    cell = 1 if chain_of(plan, kernel) == "DOT" else plan.arithmetic.accumulator.itemsize
    sums = strategy.unroll_m * strategy.wg_m * strategy.unroll_n * strategy.wg_n
    return Schedule(
        _source(plan, dialect, placements, kernel),
        pack_numbers(plan, placements),
        len(operand_types(plan)),
        commands,
        scratch_bytes=packing.size if packing else None,
        local_bytes=0 if kernel == "reference" else slm_bytes(strategy, cell),
        sums_per_group=0 if kernel == "reference" else sums,
    )


def _source(plan: Plan, dialect: Dialect, placements: Placements, kernel: KernelName) -> Source:
    chain, options = chain_of(plan, kernel), []
    defines: Defines = {f"CHAIN_{kind}": kind == chain for kind in ("F32", "F16", "S32", "DOT")}
    if chain == "DOT" and dialect.integer_dot and not dialect.ptx:
        signs = plan.gemm.a_type[0] + plan.gemm.b_type[0]
        defines["INTEGER_DOT"] = f"dot_4x8packed_{signs}_{'uint' if signs == 'uu' else 'int'}"
        options.append("-cl-std=CL3.0")
    defines |= tiling_defines(plan, dialect, kernel)
    defines |= access_defines(plan, dialect, placements, kernel, int(defines["RUN_M"]))
    defines |= epilogue_defines(plan, bool(defines["UNROLL_TILES"]))
    names = list(operand_types(plan))
    defines |= _factor_defines("A", plan.gemm.a_type, plan.arithmetic.weights, names)
    defines |= _factor_defines("B", plan.gemm.b_type, plan.arithmetic.src, names)
    files = ("chain", "operands", "epilogue", "factors", kernel)
    last = (None, "long4", "long4") if kernel == "packed" else ()
    return assemble(plan, dialect, defines, files, last, options)


def _factor_defines(side: str, type_: DType, staging: Staging, names: list[str]) -> Defines:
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
