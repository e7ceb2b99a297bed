"""Single matrix instructions that each test one parameter of the model of a matrix unit.

They run on the device's own matrix unit, so a failure shows where the model is wrong. A probe's
instructions run as one batch, so a wrong element's first index says which of them failed.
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
_SHIFTS = range(20, 41)
_SQUARE = (1.5 * 2**15, 1.5 * 2**15)


class Probe(NamedTuple):
    """One instruction's accumulator, and its nonzero products by k index.

    A product is given as its value, or as the pair of inputs to multiply.
    """

    products: Mapping[int, float | tuple[float, float]]
    c: float = 0.0


PROBES: dict[str, tuple[str, list[Probe]]] = {
    "terms": ("f16", [Probe({0: _T, 1: 1, at: 1}) for at in (2, 4, 8)]),
    "final": ("f16", [Probe({0: sign * _T, 1: sign * 3}) for sign in (1, -1)]),
    "fraction_bits": ("f16", [Probe({0: _U, 1: -_U, 2: _U / 2**f}) for f in _SHIFTS]),
    "cut": ("f16", [Probe({0: _U, 1: -_U, 2: -(2**-10)})]),
    "one_exponent": ("f16", [Probe({3: _U, 14: -_U, 9: _U / 2**f}) for f in _SHIFTS]),
    "not_renormalised": (
        "f16",
        [Probe({0: _SQUARE, 1: (-_SQUARE[0], _SQUARE[1]), 2: _U / 2**f}) for f in _SHIFTS],
    ),
    "sum_not_rounded": ("f16", [Probe({0: _T, 1: 1}, c=1)]),
    "entry": ("f16", [Probe({0: 1, 1: 2**-10}, c=_T)]),
    "c_not_cut": ("f16", [Probe({0: _U, 1: -_U}, c=2**-20)]),
    "subnormal_factor": ("bf16", [Probe({0: (2.0**-130, 2.0**100)})]),
    "subnormal_result": ("bf16", [Probe({0: 2.0**-140})]),
    "product_overflow": ("bf16", [Probe({0: 2.0**200, 1: -(2.0**200)})]),
    "tf32_factor": ("tf32", [Probe({0: (1 + 2**-11 + 2**-12, 1)})]),
}


def probe_cases(device: str | None) -> Iterator[Case]:
    """`device` is the preset whose matrix instructions the hardware runs itself, if any."""
    if device is None:
        return
    for name, (format_, probes) in PROBES.items():
        if (format_, DType.F32) in UNITS[as_device(device).unit]:
            yield f"probes/{name}", partial(_probe, device, format_, probes)
    yield "probes/integer_overflow", partial(_integer_overflow, device)


def _probe(device: str, format_: str, probes: list[Probe], rng: Rng) -> Invocation:
    inputs = np.zeros((2, len(probes), 8 if format_ == "tf32" else 16))
    for index, probe in enumerate(probes):
        for at, product in probe.products.items():
            half = 0 if isinstance(product, tuple) else 2.0 ** (math.frexp(product)[1] // 2)
            inputs[:, index, at] = product if isinstance(product, tuple) else (product / half, half)
    a, b = inputs.astype(DType(format_.replace("tf32", "f32")).numpy)
    c = np.array([each.c for each in probes], np.float32).reshape(-1, 1, 1)
    return Invocation(a[:, None], b[..., None], {"c": c, "device": device}, mma)


def _integer_overflow(device: str, rng: Rng) -> Invocation:
    one = np.ones((1, 1), np.int8)
    return Invocation(
        one, one, {"c": np.full((1, 1), 2**31 - 1, np.int32), "device": device}, _integer_mma
    )


def _integer_mma(a: Any, b: Any, c: Any, device: str, backend: str) -> Any:
    """An integer sum that starts from c, which neither `mma` nor any library offers."""
    return run_arithmetic("mma", vector_arithmetic, a, b, device, backend, dtype="s32", bias=c)
