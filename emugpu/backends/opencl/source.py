"""Assembling an OpenCL program from fixed files and defines. No text of the user's reaches it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, get_args

from emugpu import numerics
from emugpu.backends.opencl.binding import operand_types
from emugpu.backends.opencl.call_info import MAX_BATCH_RANK, TYPE_NUMBERS
from emugpu.devices.dialect import EXACT_DIVISION, Dialect
from emugpu.devices.strategy import Strategy
from emugpu.errors import Unsupported
from emugpu.plans.arithmetic import Rounding, Step
from emugpu.plans.plan import Plan

Defines = dict[str, int | str]

ROUNDINGS = get_args(Rounding)
FORMS = ("scalar", "widen", "int_bits", "keep", "random")
"""Where an epilogue step's second input comes from. "widen" and "int_bits" read an operand."""

_KERNELS = Path(__file__).parent / "kernels"
_NUMERICS = Path(numerics.__file__).parent

_DIVIDING_STEPS = {
    *("div", "sqrt", "tanh", "pow", "logistic", "swish"),
    *("soft_relu", "logsigmoid", "mish", "gelu_tanh", "mul_reciprocal"),
    *("xe_tanh", "xe_logistic", "xe_swish", "xe_soft_relu", "xe_mish", "xe_log", "xe_pow"),
    *("xe_gelu_tanh", "xe_gelu_erf", "igc_logistic", "igc_swish", "igc_gelu_tanh"),
}
_LONG_STEPS = _DIVIDING_STEPS | {"exp", "log", "elu", "gelu_erf", "dropout", "stochastic"}
_LONG_STEPS |= {"xe_exp", "xe_elu", "igc_exp", "igc_gelu_erf"}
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
    directives: tuple[str, ...] | None = None  # if it is to be patched; see `ptx_patch.py`


def assemble(
    plan: Plan,
    dialect: Dialect,
    defines: Defines,
    files: Sequence[str],
    last_parameters: Sequence[str | None] = (),
    options: Sequence[str] = (),
) -> Source:
    """The program of `numerics/`, elements.cl and `files`. `defines` must give OPERANDS."""
    _require_exact_floats(plan, dialect)
    buffers = [f"buffer{number}" for number in range(int(defines["OPERANDS"]))]
    common: Defines = {f"TYPE_{type_}": number for type_, number in TYPE_NUMBERS.items()}
    common |= {
        "PTX": dialect.ptx,
        "MATRIX_UNITS": dialect.matrix_units,
        "NATIVE_FP8": dialect.compute_capability >= 89,
        "NATIVE_HALF": dialect.native_half and not dialect.ptx,
        "MAX_BATCH_RANK": MAX_BATCH_RANK,
        "BUFFERS": ", ".join(buffers),
        "BUFFER_PARAMETERS": ", ".join(f"__global uchar *{name}" for name in buffers),
        "WINDOW": plan.problem.window is not None,
    }
    head = "".join(
        f"#define {name} {int(value) if isinstance(value, bool) else value}\n"
        for name, value in (common | defines).items()
    )
    exact = ["-cl-fp32-correctly-rounded-divide-sqrt"] * dialect.exact_division
    return Source(
        f"{head}\n{_fixed_text(('elements', *files))}",
        ("-w", *exact, *options),
        (None, "int2", "int2", "int2", *[None] * len(buffers), *last_parameters),
    )


@cache
def delay_source() -> Source:
    return Source((_KERNELS / "delay.cl").read_text(encoding="utf-8"), (), (None, "uint"))


def numbered(prefix: str, names: Sequence[str]) -> Defines:
    return {f"{prefix}_{name}": number for number, name in enumerate(names)}


def initializer(words: Iterable[int]) -> str:
    return f"{{{', '.join(map(str, words))}}}"


def by_operand(values: Sequence[int | str]) -> str:
    """The body of a macro that evaluates to `values[operand]`."""
    choices = "".join(f"(operand) == {at} ? {value} : " for at, value in enumerate(values))
    return f"({choices}0)"


def strategy_defines(strategy: Strategy) -> Defines:
    return {
        "LANES": strategy.subgroup_size,
        "UNROLL_M": strategy.unroll_m,
        "UNROLL_N": strategy.unroll_n,
        "WG_M": strategy.wg_m,
        "WG_N": strategy.wg_n,
    }


def epilogue_defines(plan: Plan, unroll_tiles: bool) -> Defines:
    """The defines that compile the operands' types and the epilogue into `epilogue.cl`."""
    arithmetic, types = plan.arithmetic, operand_types(plan)
    names, steps = list(types), arithmetic.steps
    calls = [
        f" \\\n    {_CONDITIONS[step.blocks]}{{ {_step_call(step, number, names)} }}"
        for number, step in enumerate(steps)
    ]
    alphas = [
        f"epilogue->alpha[{number}] = {' * '.join(f'SCALAR({names.index(x)})' for x in scalars)};"
        for number, step in enumerate(steps)
        if (scalars := step.alpha_from)
    ]
    short = len(steps) <= _MOST_UNROLLED_STEPS and not any(step.op in _LONG_STEPS for step in steps)
    return {
        "OPERANDS": len(names),
        "TYPE_OF(operand)": by_operand([f"TYPE_{type_}" for type_ in types.values()]),
        "MASK": operand_number(names, "mask"),
        "START": operand_number(names, arithmetic.start),
        "C_SIZE": types["dst"].itemsize,
        "STORES_BITS": arithmetic.stores_bits,
        "STEPS": len(steps),
        "UNROLL_STEPS": unroll_tiles and short,
        "READ_ALPHAS": " ".join(alphas),
        "APPLY_STEPS": "".join(calls),
    }


def operand_number(names: Sequence[str], name: str | None) -> int:
    """An optional operand's number, or 0 if it is absent. Operand 0 is never optional."""
    return names.index(name) if name is not None and name in names else 0


def form_of(step: Step) -> str:
    if step.operand is None:
        return "scalar"
    if step.operand in FORMS:
        return step.operand
    return "int_bits" if step.op in ("add_s32", "sub_s32") else "widen"


@cache
def step_names() -> list[str]:
    """The names of the epilogue steps, in the order of EMU_EACH_STEP in `numerics/steps.h`."""
    return re.findall(r"X\(step_(\w+)\)", (_NUMERICS / "steps.h").read_text(encoding="utf-8"))


def _step_call(step: Step, number: int, names: list[str]) -> str:
    function, form = f"step_{step.op}, {number}", form_of(step)
    if form not in ("widen", "int_bits"):
        return f"WITH_{form.upper()}({function})"
    name = "old" if step.operand == "dst" and step.blocks != "later" else step.operand
    macro = "WITH_OLD" if step.operand == "dst" else "WITH_OPERAND"
    return f"{macro}({function}, {operand_number(names, name)}, {form})"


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
def _fixed_text(names: tuple[str, ...]) -> str:
    headers = re.findall(r'#include "(.+)"', (_NUMERICS / "numerics.h").read_text(encoding="utf-8"))
    files = [_NUMERICS / header for header in headers]
    files += [_KERNELS / f"{name}.cl" for name in names]
    return "\n".join(file.read_text(encoding="utf-8") for file in files)
