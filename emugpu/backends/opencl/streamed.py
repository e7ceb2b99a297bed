"""The `mma.sync` kernel, which dequantises weights in registers; see `kernels/streamed.cl`."""

from __future__ import annotations

import math

from emugpu.backends.opencl.binding import FACTORS, Placements
from emugpu.backends.opencl.cuts import Parts, parts_of
from emugpu.backends.opencl.source import Defines
from emugpu.backends.opencl.tensor import (
    LARGE_LOCAL_BYTES,
    PTX_FORMATS,
    Shape,
    Stored,
    format_of,
    is_verbatim,
    steady_terms,
    stored_form,
)
from emugpu.devices.dialect import Dialect
from emugpu.devices.strategy import panel_depth
from emugpu.plans.opencl_kernel import TensorReduction, dequantizes_weights, storage_type
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType

_LOCAL_BYTES = 47 * 1024
_PART_MULTIPLE = 32  # terms, so that a part of 4-bit weights begins with a strand


def shape_of(
    plan: Plan, dialect: Dialect, placements: Placements, reduction: TensorReduction
) -> Shape:
    """Where local memory is short, the panels are fewer, and then shallower."""
    strategy, dot, size = (
        plan.strategy,
        plan.arithmetic.dot,
        storage_type(plan.arithmetic.dot, "src").itemsize,
    )
    parts = parts_of(plan.arithmetic, plan.gemm.k, reduction.split_k, _PART_MULTIPLE)
    depth, group = panel_depth(strategy), _group(plan, parts)
    weights, src = (
        None if parts.terms is not None else _in_place(plan, placements, name, group)
        for name in FACTORS
    )
    bits = 8 * size if weights is None else plan.gemm.a_type.bits
    along_k = weights is None or weights.along_k
    tile_m, tile_n = strategy.unroll_m * strategy.wg_m, strategy.unroll_n * strategy.wg_n
    room = LARGE_LOCAL_BYTES if dialect.takes_patches else _LOCAL_BYTES
    while True:
        group = min(group, depth)
        stage = (tile_m * bits // 8 + tile_n * size) * depth
        parameters = 16 * tile_m * depth // group if bits < 16 else 0
        if (stages := min((room - parameters) // stage, strategy.slm_buffers)) >= 2:
            break
        depth //= 2
    local = stages * stage + parameters

    format_, sums = PTX_FORMATS[format_of(plan, "src")], dot.accumulator
    instruction = f"m16n8k{dot.terms}.row.col.{sums}.{format_}.{format_}.{sums}"
    defines: Defines = {"ITEM_M": 2, "RUN_M": 1 if along_k else 2, "STEP_M": 8}
    defines |= {
        "SLICE_N": 2,
        "COLUMN_STEP": 1,
        "DEPTH": depth,
        "STAGES": stages,
        "STAGES_IN_FLIGHT": f'"{stages - 2}"',
        "A_BITS": bits,
        "GROUP": group if bits < 16 else depth,
        "IN_PAIRS": bits < 16 and _dequantises_in_pairs(plan),
        "PTX_FORMAT": f'"{format_}"',
        "SUMS_F16": sums == DType.F16,
        "INSTRUCTION": f'"mma.sync.aligned.{instruction}"',
    }
    items = 64 * strategy.wg_m * strategy.wg_n
    if local <= _LOCAL_BYTES:
        return Shape("streamed", defines, (weights, src), parts, items)
    defines["LOCAL_BYTES"] = f'"{local}"'
    return Shape("streamed", defines, (weights, src), parts, items, directives=())


def _in_place(plan: Plan, placements: Placements, factor: str, group: int) -> Stored | None:
    stored = stored_form(plan, placements, factor)
    if factor == "weights" and dequantizes_weights(plan.arithmetic, plan.gemm.a_type):
        return stored if group >= plan.arithmetic.dot.terms else None
    return stored if stored and stored.along_k and is_verbatim(plan, factor) else None


def _group(plan: Plan, parts: Parts) -> int:
    """The longest runs of a panel in which no scale or zero point changes, and no part ends."""
    ends = (end for _, end in parts.ranges)
    return math.gcd(panel_depth(plan.strategy), steady_terms(plan, "weights"), *ends)


def _dequantises_in_pairs(plan: Plan) -> bool:
    """Whether the unit's format holds each code, difference and scale exactly."""
    staging, params, format_ = (
        plan.arithmetic.weights,
        plan.problem.attrs.params(),
        storage_type(plan.arithmetic.dot, "weights"),
    )
    integers = [plan.gemm.a_type]
    if staging.zero_point:
        integers.append(params[staging.zero_point].desc.type)
    most_bits = 8 if format_ == DType.F16 else 4
    return (
        all(not each.is_float and each.bits <= most_bits for each in integers)
        and staging.difference_rounding in ("f32", format_)
        and (staging.scale is None or params[staging.scale].desc.type == format_)
    )
