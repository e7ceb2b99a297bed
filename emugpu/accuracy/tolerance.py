"""The interval of values that a correct result may have.

A sum may be off by as much as the plan's roundings explain. The two ends of that interval go
through the epilogue, and move outwards wherever the working type would round. An element must lie
between the two stored ends. Where nothing rounds, the result must be exact.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from emugpu.accuracy.float64 import Block, EpilogueStep, Evaluation
from emugpu.accuracy.steps import BINARY, ELTWISE, instruction_error
from emugpu.devices.units import Adder
from emugpu.plans.launches import ceil_div
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType

_F32_ULP = 2.0**-23
_CORRECTLY_ROUNDED = {*BINARY, "dropout", "zero_point", "relu", "abs", "square", "sqrt", "round"}
_CORRECTLY_ROUNDED |= {"clip", "clip_v2", "bounded_relu", "select"}
_ADDING = ("sum", "add")
_FRACTION_BITS = {"f32": 23, "tf32": 10, "tf32_away": 10, "f16": 10, "bf16": 7}


class Precision(NamedTuple):
    """How many significant bits a plan's arithmetic keeps."""

    sums: int  # of every partial sum
    factors: tuple[int, int]  # of src and of the weights, after conversion or dequantization
    working: DType  # the narrowest type in which post-ops may be computed
    blocks: int  # how many k blocks there are; the sum is stored in dst after each
    is_integer: bool  # the whole sum is accumulated in s32
    divides: bool  # dst's scale is applied by a true division, not by its reciprocal
    by_reciprocal: bool  # a division post-op multiplies by the reciprocal
    early_rounding: DType | None  # the sum is rounded to this type before an epilogue addition
    by_instructions: bool  # eltwise functions are the short sequences of `numerics/xe_eltwise.h`

    @property
    def conversion_error(self) -> float:
        """The relative error of a product that converting its two operands may cause."""
        return sum(3 * 2.0**-bits for bits in self.factors if bits < 24)


def significant_bits(type_: DType) -> int:
    return int(type_.limits.nmant) + 1 if type_.is_float else 24


def adder_result_bits(adder: Adder) -> int:
    """Rounding to nearest is worth one more bit than truncating."""
    return adder.result_bits + (adder.final == "nearest")


def precision_of(plan: Plan) -> Precision:
    arithmetic = plan.arithmetic
    dot, reduction = arithmetic.dot, arithmetic.reduction
    levels = reduction.all_levels
    types = [dot.accumulator, *(x for level in levels for x in (level.type, level.stored_as) if x)]
    blocks = max(1, ceil_div(plan.gemm.k, max(arithmetic.block_k, 1)))
    types += [plan.problem.dst.type] * (blocks > 1)
    floats = [type_ for type_ in types if type_.is_float]
    sums = min(map(significant_bits, floats), default=24)
    if dot.adder is not None:
        sums = min(sums, adder_result_bits(dot.adder), dot.adder.fraction_bits)
    factors = []
    for side, staging in enumerate((arithmetic.src, arithmetic.weights)):
        roundings = (staging.rounding, staging.scale_rounding, staging.difference_rounding)
        bits = min(_FRACTION_BITS[name] + 1 for name in roundings)
        is_truncated = dot.factors and dot.factors[side] == "tf32" and staging.rounding == "f32"
        factors.append(min(bits, _FRACTION_BITS["tf32"]) if is_truncated else bits)
    ops = [step.op for step in arithmetic.steps]
    early = (one for one, then in pairwise(ops) if one.startswith("round_") and then in _ADDING)
    early_rounding = next((DType(op.removeprefix("round_")) for op in early), None)
    in_f16 = reduction.sum_type(dot.accumulator) == DType.F16
    return Precision(
        sums,
        (factors[0], factors[1]),
        DType.F16 if in_f16 else DType.F32,
        blocks,
        not floats,
        any(step.op == "div" and step.operand in (None, "dst_scale") for step in arithmetic.steps)
        and plan.problem.attrs.dynamic_scale is None,
        any(x.op == "mul_reciprocal" and x.operand != "dst_scale" for x in arithmetic.steps),
        None if in_f16 else early_rounding,
        any(step.is_xe_sequence for step in arithmetic.steps),
    )


def sum_error(plan: Plan, evaluation: Evaluation, block: Block, sums: np.ndarray) -> Any:
    """A bound on the rounding error of each of a block's sums, for data in any order."""
    precision, k = precision_of(plan), plan.gemm.k
    roundoff = 2.0**-precision.sums
    if precision.is_integer:
        has_bias = plan.problem.bias is not None
        return 2 * roundoff * np.abs(evaluation.sums(block, absolute=True) if has_bias else sums)
    length = min(k, plan.arithmetic.block_k) + precision.blocks
    magnitude = evaluation.sums(block, absolute=True)
    # Errors mostly cancel. They can add up where the products all have the same sign.
    same_sign = np.nan_to_num(sums / magnitude) ** 2
    growth = 4 + math.sqrt(length) + length / 2 * same_sign
    tiny = precision.working.smallest
    error = magnitude * (roundoff * growth + precision.conversion_error) + k * tiny
    return np.nan_to_num(error, nan=0.0, posinf=0.0)


def stored_bounds(low: Any, high: Any, evaluation: Evaluation) -> tuple[Any, Any]:
    """The least and the greatest value that dst may hold for values from `low` to `high`.

    An infinity stands for the NaN to which e4m3 overflows.
    """
    type_ = evaluation.type
    low, high = evaluation.saturated(low), evaluation.saturated(high)
    if evaluation.problem.attrs.rounding is not None:
        low, high = low - 0.499 * spacing(low, type_), high + 0.499 * spacing(high, type_)
    if type_.is_float and type_.bits == 8:  # oneDNN goes through f16
        low = np.fmin(low, stored(low, DType.F16))
        high = np.fmax(high, stored(high, DType.F16))
    return stored(low, type_), stored(high, type_)


def stored(x: np.ndarray, type_: DType) -> np.ndarray:
    """Round values that are already saturated to the nearest value of the type."""
    if not type_.is_float:
        return np.asarray(np.rint(x))
    rounded = x.astype(np.float32).astype(type_.numpy, copy=False).astype(np.float32, copy=False)
    if type_ == DType.F8_E4M3:
        return np.where(np.isnan(rounded), x * np.inf, rounded)
    return rounded


def spacing(x: np.ndarray, type_: DType) -> Any:
    """The ulp at each value: the distance to the type's next value away from zero."""
    if not type_.is_float:
        return 1.0
    info = type_.limits
    least = info.smallest_normal if type_ == DType.BF16 else type_.smallest  # bf16 flushes
    step = np.where(np.isfinite(x) & (x != 0), np.ldexp(float(info.eps), np.frexp(x)[1] - 1), 0)
    return np.maximum(step, float(least))


def bounds(
    sums: np.ndarray,
    error: Any,
    stages: list[EpilogueStep],
    precision: Precision,
    dst: DType,
    ulps: float = 1,
) -> tuple[Any, Any, np.ndarray]:
    """The least and greatest correct values, and a mask of where rounding decides on a NaN.

    Each sum may be off by `error`, and each epilogue step that rounds by `ulps`.
    """
    working = precision.working
    if precision.early_rounding is not None:
        error = error + spacing(np.abs(sums) + error, precision.early_rounding)
    low, high = _rounded_outwards(sums - error, sums + error, working)
    undecided = np.zeros(sums.shape, bool)
    for stage in stages:
        is_approximate = stage.name not in _CORRECTLY_ROUNDED
        if stage.name == "dst_scale":
            is_approximate = not precision.divides
        elif stage.name == "div":
            is_approximate = precision.by_reciprocal
        if is_approximate:  # such a function rounds when it scales its argument
            low, high = _widened(low, high, 4 * _F32_ULP)
        xs = [low, high, *(np.clip(turn, low, high) for turn in (0, stage.y, *stage.turns))]
        if stage.name == "zero_point" and dst == DType.S32:  # nocopy kernels round first
            xs += [np.rint(low), np.rint(high)]
        ys = _rounded_outwards(stage.y, stage.y, working, 2 * ulps)
        ends = np.array(
            [stage.function(x, y) for x in xs for y in ys[: 1 if stage.name in ELTWISE else 2]]
        )
        nans = np.isnan(ends)
        undecided |= nans.any(axis=0) & ~nans.all(axis=0)
        # 1 + tanh and 1 + erf lose their low bits where x is negative.
        lost = np.minimum(np.abs(low), 16) * 2 * _F32_ULP if "gelu" in stage.name else 0.0
        if precision.by_instructions and stage.eltwise is not None:
            lost = lost + _F32_ULP * instruction_error(stage.eltwise, np.fmax(-low, high))
        low, high = np.fmin.reduce(ends), np.fmax.reduce(ends)
        if is_approximate:
            low, high = _widened(low, high, 8 * _F32_ULP, lost + 2.0**-126)
        low, high = _rounded_outwards(low, high, working, ulps)
    return low, high, undecided


def _widened(low: Any, high: Any, relative: float, absolute: Any = 0.0) -> tuple[Any, Any]:
    return (
        low * (1 - relative * np.sign(low)) - absolute,
        high * (1 + relative * np.sign(high)) + absolute,
    )


def _rounded_outwards(low: Any, high: Any, working: DType, ulps: float = 1) -> tuple[Any, Any]:
    """Widen an interval by `ulps`. An end that the type represents exactly does not move."""
    info = np.finfo(working.numpy)
    # f32 subnormals may be flushed on the way to bf16.
    least = working.smallest if working == DType.F16 else info.smallest_normal
    moved = _widened(low, high, ulps * float(info.eps), float(least))
    rounded = [np.asarray(end).astype(working.numpy) for end in (low, high)]
    low, high = (
        np.where(near == end, end, far)
        for end, near, far in zip((low, high), rounded, moved, strict=True)
    )
    return np.minimum(low, rounded[0]), np.maximum(high, rounded[1])
