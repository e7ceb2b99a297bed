"""Single instructions that each tell one parameter of a matrix unit from its alternatives.

They run as the device's own instructions, so a failure shows where the model of its unit is wrong.
Each probe is a batch, and the first index of a wrong element is its place in the list below.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emugpu.api.execution import run_arithmetic
from emugpu.api.mma import mma
from emugpu.devices.files import as_device
from emugpu.devices.units import UNITS
from emugpu.planning.instructions import vector_arithmetic
from emugpu.problem.dtypes import DType
from emugpu.tools.verify.data import Case, Invocation, Rng

_T, _U = 2.0**24, 2.0**30
_PLACES = range(20, 41)
_SQUARE = (1.5 * 2**15, 1.5 * 2**15)


class Instruction(NamedTuple):
    """The terms that are not zero, by k: each a product, or its two factors."""

    terms: Mapping[int, float | tuple[float, float]]
    c: float = 0.0


PROBES: dict[str, tuple[str, list[Instruction]]] = {
    "terms": ("f16", [Instruction({0: _T, 1: 1, at: 1}) for at in (2, 4, 8)]),
    "final": ("f16", [Instruction({0: sign * _T, 1: sign * 3}) for sign in (1, -1)]),
    "fraction_bits": ("f16", [Instruction({0: _U, 1: -_U, 2: _U / 2**f}) for f in _PLACES]),
    "cut": ("f16", [Instruction({0: _U, 1: -_U, 2: -(2**-10)})]),
    "one_exponent": ("f16", [Instruction({3: _U, 14: -_U, 9: _U / 2**f}) for f in _PLACES]),
    "not_renormalised": (
        "f16",
        [Instruction({0: _SQUARE, 1: (-_SQUARE[0], _SQUARE[1]), 2: _U / 2**f}) for f in _PLACES],
    ),
    "sum_not_rounded": ("f16", [Instruction({0: _T, 1: 1}, c=1)]),
    "entry": ("f16", [Instruction({0: 1, 1: 2**-10}, c=_T)]),
    "c_not_cut": ("f16", [Instruction({0: _U, 1: -_U}, c=2**-20)]),
    "subnormal_factor": ("bf16", [Instruction({0: (2.0**-130, 2.0**100)})]),
    "subnormal_result": ("bf16", [Instruction({0: 2.0**-140})]),
    "product_overflow": ("bf16", [Instruction({0: 2.0**200, 1: -(2.0**200)})]),
    "tf32_factor": ("tf32", [Instruction({0: (1 + 2**-11 + 2**-12, 1)})]),
}


def probe_cases(device: str | None) -> Iterator[Case]:
    """`device` is the preset whose matrix instructions the hardware runs itself, if any."""
    if device is None:
        return
    for name, (format_, instructions) in PROBES.items():
        if (format_, DType.F32) in UNITS[as_device(device).unit]:
            yield f"probes/{name}", partial(_probe, device, format_, instructions)
    yield "probes/integer_overflow", partial(_integer_overflow, device)


def _probe(device: str, format_: str, instructions: list[Instruction], rng: Rng) -> Invocation:
    factors = np.zeros((2, len(instructions), 8 if format_ == "tf32" else 16))
    for index, instruction in enumerate(instructions):
        for at, term in instruction.terms.items():
            half = 0 if isinstance(term, tuple) else 2.0 ** (math.frexp(term)[1] // 2)
            factors[:, index, at] = term if isinstance(term, tuple) else (term / half, half)
    a, b = factors.astype(DType(format_.replace("tf32", "f32")).numpy)
    c = np.array([each.c for each in instructions], np.float32).reshape(-1, 1, 1)
    return Invocation(a[:, None], b[..., None], {"c": c, "device": device}, mma)


def _integer_overflow(device: str, rng: Rng) -> Invocation:
    one = np.ones((1, 1), np.int8)
    return Invocation(
        one, one, {"c": np.full((1, 1), 2**31 - 1, np.int32), "device": device}, _integer_mma
    )


def _integer_mma(a: Any, b: Any, c: Any, device: str, backend: str) -> Any:
    """An integer sum that starts from c, which neither `mma` nor any library offers."""
    return run_arithmetic("mma", vector_arithmetic, a, b, device, backend, dtype="s32", bias=c)
