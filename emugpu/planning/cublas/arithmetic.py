"""cuBLAS's staging, instruction and steps for each mix of types."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from emugpu.devices.device import Device
from emugpu.devices.files import presets
from emugpu.devices.orders import key_of
from emugpu.devices.units import UNITS
from emugpu.errors import Unsupported
from emugpu.planning.block_scaled import block_scaled_arithmetic
from emugpu.planning.cublas.epilogue import epilogue_steps
from emugpu.planning.scaling import INPUT_SCALES, given, is_grouped, scaled_level
from emugpu.plans.arithmetic import Arithmetic, Staging, Step
from emugpu.plans.dot import Dot, matrix_dot, vector_dot
from emugpu.plans.reduction import Level, Reduction
from emugpu.problem.dtypes import FP8, DType
from emugpu.problem.problem import Problem

PROMOTION = 128
"""fp8 without fast accumulation moves its sum to an f32 register after this many terms."""

_NARROWED = {"tf32": "tf32", "any": "tf32", "f16": "f16", "bf16": "bf16"}


class Factors(NamedTuple):
    """The formats that reach the multiplier: a unit's formats, "f32" or "int8"."""

    src: str
    weights: str
    dequantises: bool = False  # whether the weights are first made into an array of src's type


def factors_of(problem: Problem, device: Device) -> Factors | None:
    """None if cuBLAS has no product of these types."""
    src, weights = problem.src.type, problem.weights.type
    if not src.is_float and not weights.is_float:
        return Factors("int8", "int8") if max(src.bits, weights.bits) <= 8 else None
    if src.is_float and weights.is_float and max(src.bits, weights.bits) <= 8:
        # Each fp4 value is also an e4m3 one.
        return Factors(src if src in FP8 else FP8[0], weights if weights in FP8 else FP8[0])
    if not src.is_float or src.bits < 16 or (weights != src and weights.bits >= src.bits):
        return None
    chosen = str(src)
    if src == DType.F32:
        narrowed = _NARROWED.get(problem.attrs.fpmath or "", "f32")
        chosen = narrowed if (narrowed, DType.F32) in UNITS.get(device.unit, ()) else "f32"
        if chosen == "tf32" and _is_matrix_vector(problem):
            chosen = "f32"
    dequantises = weights != src or problem.attrs.weights_zero_point is not None
    return Factors(chosen, chosen, dequantises)


def _is_matrix_vector(problem: Problem) -> bool:
    """cuBLAS has no tf32 kernel for these."""
    key = key_of(problem)
    return problem.window is None and 1 in (key.m, key.n)


def arithmetic_of(problem: Problem, device: Device, factors: Factors, is_split: bool) -> Arithmetic:
    """The arithmetic without the level that splits k, which changes the steps if it `is_split`."""
    if chain := block_scaled_arithmetic(problem, device.unit):
        return replace(chain, steps=tuple(epilogue_steps(problem, [], is_split)))
    attrs, dot = problem.attrs, _dot(problem, device, factors)
    scales = [name for name in INPUT_SCALES if given(problem, name)]
    src = Staging(given(problem, "src_zero_point"))
    weights = Staging(given(problem, "weights_zero_point"))
    if factors.src in ("f32", "tf32", "f16", "bf16"):
        early = [name for name in scales if is_grouped(problem, name)]
        early += [name for name in scales if name == "weights_scale" and factors.dequantises]
        scales = [name for name in scales if name not in early]
        src = _staging(problem, "src", factors.src, "src_scale" in early)
        weights = _staging(problem, "weights", factors.src, "weights_scale" in early)

    late = tuple(name for name in scales if is_grouped(problem, name))
    promotes = factors.src in FP8 and attrs.accumulate not in ("relaxed", "any")
    levels: tuple[Level, ...] = (Level(chunk=PROMOTION),) * promotes
    if late:
        levels = (scaled_level(problem, late), *levels)

    steps = epilogue_steps(problem, [name for name in scales if name not in late], is_split)
    is_s32 = dot.accumulator == DType.S32 and not late
    exact = is_s32 and problem.dst.type == DType.S32 and not steps
    if is_s32 and not exact:
        steps.insert(0, Step("from_s32"))
    reduction = Reduction(problem.src.shape[-1], levels)
    return Arithmetic(dot, reduction, tuple(steps), src=src, weights=weights, stores_bits=exact)


def _staging(problem: Problem, tensor: str, format_: Any, scaled: bool) -> Staging:
    zero_point, stored = given(problem, f"{tensor}_zero_point"), getattr(problem, tensor).type
    if not scaled and zero_point is None and (stored == format_ or stored.bits <= 8):
        return Staging()
    return Staging(zero_point, f"{tensor}_scale" if scaled else None, rounding=format_)


def _dot(problem: Problem, device: Device, factors: Factors) -> Dot:
    if factors.src in ("f32", "int8"):
        return vector_dot(DType.F32 if factors.src == "f32" else DType.S32)
    in_f16 = problem.attrs.accumulate == "f16" and factors.src == "f16"
    has_fp4 = DType.F4_E2M1 in (problem.src.type, problem.weights.type) and not factors.dequantises

    def on(unit: str) -> Dot | None:
        if unit not in UNITS or (has_fp4 and unit != "blackwell"):
            return None
        return matrix_dot(unit, factors.src, factors.weights, DType.F16 if in_f16 else DType.F32)

    if (dot := on(device.unit)) is None:
        able = [
            name
            for name, each in presets().items()
            if each.library == device.library and on(each.unit)
        ]
        raise Unsupported(
            f"the matrix unit of {device.name} has no {'fp4' if has_fp4 else factors.src}; "
            f"use one of {', '.join(able)}, or convert the operands"
        )
    return dot
