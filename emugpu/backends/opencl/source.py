"""A plan's OpenCL program: fixed files, and defines that hold only numbers and fixed names."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from emugpu import numerics
from emugpu.backends.opencl.binding import Placements, operand_types
from emugpu.backends.opencl.choice import kernel_of
from emugpu.backends.opencl.dialect import EXACT_DIVISION, Dialect
from emugpu.backends.opencl.numbers import MAX_BATCH_RANK
from emugpu.backends.opencl.specialise import Defines, access_defines, chain_of, tiling_defines
from emugpu.errors import Unsupported
from emugpu.plans.arithmetic import Staging, Step
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType

_KERNELS = Path(__file__).parent / "kernels"
_NUMERICS = Path(numerics.__file__).parent

_DIVIDING_STEPS = {
    *("div", "sqrt", "tanh", "pow", "logistic", "swish"),
    *("soft_relu", "logsigmoid", "mish", "gelu_tanh", "mul_reciprocal"),
}
_LONG_STEPS = _DIVIDING_STEPS | {"exp", "log", "elu", "gelu_erf", "dropout"}
_MOST_UNROLLED_STEPS = 8

_CONDITIONS = {
    "all": "",
    "first": "if (epilogue->first) ",
    "later": "if (!epilogue->first) ",
    "last": "if (epilogue->last) ",
}


class Source(NamedTuple):
    """All that a build depends on, besides the device."""

    text: str
    options: tuple[str, ...]
    parameters: tuple[str | None, ...]  # the type of each kernel argument; None for a buffer


def program_source(plan: Plan, dialect: Dialect, placements: Placements) -> Source:
    _require_exact_floats(plan, dialect)
    chain = chain_of(plan)
    defines: Defines = {f"CHAIN_{kind}": kind == chain for kind in ("F32", "F16", "S32", "DOT")}
    defines |= {
        "PTX": dialect.ptx,
        "NATIVE_HALF": dialect.native_half and not dialect.ptx,
    }
    options = ["-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * dialect.exact_division
    if chain == "DOT" and dialect.integer_dot and not dialect.ptx:
        signs = plan.gemm.a_type[0] + plan.gemm.b_type[0]
        defines["INTEGER_DOT"] = f"dot_4x8packed_{signs}_{'uint' if signs == 'uu' else 'int'}"
        options.append("-cl-std=CL3.0")
    defines |= tiling_defines(plan, dialect)
    defines |= access_defines(plan, dialect, placements, int(defines["RUN_M"]))
    defines |= _operand_defines(plan) | _step_defines(plan, bool(defines["UNROLL_TILES"]))
    head = "".join(
        f"#define {name} {int(value) if isinstance(value, bool) else value}\n"
        for name, value in defines.items()
    )
    parameters = (None, "int2", "int2", "int2", *[None] * len(operand_types(plan)))
    if kernel_of(plan) == "packed":
        parameters += (None, "long4", "long4")
    return Source(f"{head}\n{_fixed_text(kernel_of(plan))}", tuple(options), parameters)


@cache
def delay_source() -> Source:
    return Source((_KERNELS / "delay.cl").read_text(encoding="utf-8"), (), (None, "uint"))


def _require_exact_floats(plan: Plan, dialect: Dialect) -> None:
    arithmetic = plan.arithmetic
    lacking = [] if arithmetic.stores_bits and not arithmetic.steps else list(dialect.lacks)
    dividing = sorted(_DIVIDING_STEPS.intersection(step.op for step in arithmetic.steps))
    if dividing and not dialect.exact_division:
        lacking.append(f"{EXACT_DIVISION} (for {', '.join(dividing)})")
    if lacking:
        raise Unsupported(
            f"{dialect.name} cannot give exact bits: it lacks {' and '.join(lacking)}"
        )


@cache
def _fixed_text(kernel: str) -> str:
    headers = re.findall(r'#include "(.+)"', (_NUMERICS / "numerics.h").read_text(encoding="utf-8"))
    files = [_NUMERICS / header for header in headers]
    files += [
        _KERNELS / f"{name}.cl" for name in ("elements", "chain", "operands", "epilogue", kernel)
    ]
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


def _operand_defines(plan: Plan) -> Defines:
    arithmetic, types = plan.arithmetic, operand_types(plan)
    names = list(types)
    buffers = [f"buffer{number}" for number in range(len(names))]
    dst = types["dst"]
    defines: Defines = {
        "MAX_BATCH_RANK": MAX_BATCH_RANK,
        "OPERANDS": len(names),
        "BUFFERS": ", ".join(buffers),
        "BUFFER_PARAMETERS": ", ".join(f"__global uchar *{name}" for name in buffers),
        "WINDOW": plan.problem.window is not None,
        "MASK": names.index("mask") if "mask" in names else 0,
        "START": names.index(arithmetic.start) if arithmetic.start else 0,
        "C_SIZE": dst.itemsize,
        "C_NARROW": "emu_bits" if arithmetic.stores_bits else f"narrow_{dst}",
    }
    if arithmetic.start:
        start = types[arithmetic.start]
        defines |= {"START_SIZE": start.itemsize, "START_WIDEN": f"widen_{start}"}
    defines |= _factor_defines("A", types["weights"], arithmetic.weights, types)
    return defines | _factor_defines("B", types["src"], arithmetic.src, types)


def _factor_defines(side: str, type_: DType, staging: Staging, types: dict[str, DType]) -> Defines:
    defines: Defines = {"SIZE": type_.itemsize, "WIDEN": f"widen_{type_}"}
    if type_.is_8bit:
        signed = type_ == DType.S8
        defines |= {
            "INTEGER": f"integer_{type_}",
            "BYTES": "as_char4" if signed else "as_uchar4",
            "PTX_BYTE": f'"{type_}"',
            "PTX_WORD": '"s32"' if signed else '"u32"',
        }
    for role, name, read in (
        ("ZERO_POINT", staging.zero_point, "integer"),
        ("SCALE", staging.scale, "widen"),
    ):
        defines[role] = list(types).index(name) if name else 0
        load = f"{read}_{types[name]}(load_bits(at, {types[name].itemsize}))" if name else 0
        defines[f"LOAD_{role}(at)"] = load
    return {f"{side}_{name}": value for name, value in defines.items()}


def _step_defines(plan: Plan, unroll_tiles: bool) -> Defines:
    steps, types = plan.arithmetic.steps, operand_types(plan)
    calls = [
        f" \\\n    {_CONDITIONS[step.blocks]}{{ {_step_call(step, number, types)} }}"
        for number, step in enumerate(steps)
    ]
    short = len(steps) <= _MOST_UNROLLED_STEPS and not any(step.op in _LONG_STEPS for step in steps)
    return {
        "STEPS": len(steps),
        "UNROLL_STEPS": unroll_tiles and short,
        "APPLY_STEPS": "".join(calls),
    }


def _step_call(step: Step, number: int, types: dict[str, DType]) -> str:
    function = f"step_{step.op}, {number}"
    if step.operand is None:
        return f"WITH_SCALAR({function})"
    if step.operand == "keep":
        return f"WITH_KEEP({function})"
    form = "WITH_OLD" if step.operand == "dst" else "WITH_OPERAND"
    name = "old" if step.operand == "dst" and step.blocks != "later" else step.operand
    read = "carry" if step.op == "add_s32" else "widen"
    operand = f"{list(types).index(name)}, {read}_{types[name]}, {types[name].itemsize}"
    return f"{form}({function}, {operand})"
