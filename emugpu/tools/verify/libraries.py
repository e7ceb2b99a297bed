"""The cases for cuBLAS and oneDNN 3.13: matrix units, split-K and low-precision types."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from emugpu.api.mma import mma
from emugpu.devices.files import as_device
from emugpu.devices.strategy import Strategy
from emugpu.devices.units import UNITS
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import Select, Stochastic, Sum
from emugpu.problem.quantized import SCHEMES, quantize
from emugpu.tools.verify.data import Case, Invocation, Rng, extreme, random, random_operands

_UNIT_DEVICES = ("v100", "a100", "rtx-4090", "h100", "b200")
_DPAS_DEVICES = ("arc-a770", "max-1550", "arc-b580")
_QUANTISING_DEVICES = ("iris-xe-96", "arc-b580", "h100")

# Sizes (M, K, N) at which oneDNN 3.13 on an Arc B580 uses each kind of split-K.
_SPLIT_K_SIZES = {"local": (40, 512, 40), "global": (1, 512, 40), "stream": (1, 2048, 40)}


def library_cases() -> Iterator[Case]:
    for name in (*_UNIT_DEVICES, *_DPAS_DEVICES):
        for format_, sums in UNITS[as_device(name).unit]:
            for data in ("normal", "extreme"):
                yield (
                    f"units/{name}/{format_}-{sums}/{data}",
                    partial(_unit, name, format_, sums, data),
                )
            yield f"units/{name}/{format_}-{sums}/mma", partial(_instructions, name, format_, sums)
    for type_, chunk in itertools.product(("f32", "f16", "s8"), (None, 8)):
        yield (
            f"split/{type_}/{'interleaved' if chunk else 'contiguous'}",
            partial(_split, type_, chunk),
        )
    for way, seed in itertools.product(_SPLIT_K_SIZES, (None, 5)):
        yield (
            f"split/{way}/{'raced' if seed else 'ascending'}",
            partial(_library_split_k, way, seed),
        )
    for name, scheme in itertools.product(_QUANTISING_DEVICES, SCHEMES):
        yield f"quantized/{name}/{scheme}", partial(_quantized, name, scheme)
    for name, scheme in itertools.product(_QUANTISING_DEVICES, ("s8", "mxfp8")):
        yield f"quantized/{name}/both-{scheme}", partial(_both_quantized, name, scheme)
    for scheme in ("mxfp8", "mxfp4"):
        yield f"quantized/b200/both-{scheme}", partial(_both_quantized, "b200", scheme)
    for type_ in ("f16", "bf16", "f8_e4m3"):
        yield f"rounding/{type_}", partial(_rounding, type_)


def format_options(format_: str, sums: str = "f32") -> tuple[str, dict[str, Any]]:
    """The operand type and the `matmul` options that select a matrix unit's input format."""
    options: dict[str, Any] = {"dtype": "f32"}
    if sums == "f16":
        options = {"accumulate": "f16"}
    return ("f32", options | {"fpmath": "tf32"}) if format_ == "tf32" else (str(format_), options)


def _unit(device: str, format_: str, sums: DType, data: str, rng: Rng) -> Invocation:
    type_, options = format_options(format_, sums)
    operands = random_operands(rng, (type_, type_), (70, 300, 136), "TN")
    if data == "extreme":
        operands = extreme(rng, (130, 40), type_, 0.002), extreme(rng, (132, 40), type_, 0.002).T
    return Invocation(*operands, options | {"device": device})


def _instructions(device: str, format_: str, sums: DType, rng: Rng) -> Invocation:
    type_, _ = format_options(format_)
    options = {"c": extreme(rng, (70, 136), sums), "device": device}
    return Invocation(*random_operands(rng, (type_, type_), (70, 96, 136), "TN"), options, mma)


def _split(type_: str, chunk: int | None, rng: Rng) -> Invocation:
    strategy = Strategy(split_k=5, split_chunk=chunk)
    return Invocation(
        *random_operands(rng, (type_, type_), (2, 37, 1100, 45)), {"strategy": strategy}
    )


def _library_split_k(way: str, seed: int | None, rng: Rng) -> Invocation:
    m, k, n = _SPLIT_K_SIZES[way]
    options = {"out": random(rng, (m, n)), "post_ops": [Sum()], "race_seed": seed}
    return Invocation(
        *random_operands(rng, ("f16", "f16"), (m, k, n)), options | {"device": "arc-b580"}
    )


def _quantized(device: str, scheme: str, rng: Rng) -> Invocation:
    src, weights = random_operands(rng, ("f16", "f16"), (5, 352, 70), "TN")
    return Invocation(src, quantize(weights, scheme, group=32), {"device": device})


def _both_quantized(device: str, scheme: str, rng: Rng) -> Invocation:
    src, weights = random_operands(rng, ("f32", "f32"), (37, 352, 70), "TN")
    operands = quantize(src, scheme, group=32, axis=-1), quantize(weights, scheme, group=32)
    return Invocation(*operands, {"device": device, "dtype": "f32"})


def _rounding(type_: str, rng: Rng) -> Invocation:
    select = Select(rng.integers(2, size=(37, 1)).astype(np.int8), random(rng, (1, 70)))
    options = {"dtype": type_, "post_ops": [select], "rounding": Stochastic(7)}
    return Invocation(*random_operands(rng, ("f32", "f32"), (2, 37, 9, 70)), options)
