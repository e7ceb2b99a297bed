"""Configuring `kernels/streamed.cl`, the `mma.sync` kernel that can dequantize in registers."""

from __future__ import annotations

import math

from emugpu.backends.opencl.binding import INPUTS, Placements
from emugpu.backends.opencl.source import Defines
from emugpu.backends.opencl.split_k import Partitions, partitions_of
from emugpu.backends.opencl.tensor_cores import (
    LARGE_LOCAL_BYTES,
    AlignedInput,
    TensorConfig,
    aligned_input,
    needs_no_conversion,
    ptx_format,
    scale_group_size,
)
from emugpu.devices.dialect import Dialect
from emugpu.devices.strategy import panel_depth
from emugpu.plans.opencl_kernel import (
    TensorReduction,
    dequantizes_weights,
    element_bytes,
    group_tile,
    instruction_terms,
    storage_type,
)
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType

_LOCAL_BYTES = 47 * 1024
_SPLIT_MULTIPLE = 32  # elements, so that a partition of 4-bit weights is 16-byte aligned


def configure(
    plan: Plan, dialect: Dialect, placements: Placements, reduction: TensorReduction
) -> TensorConfig:
    """If the strategy's buffers do not fit in local memory, use fewer, and then shorter ones."""
    strategy, dot, size = plan.strategy, plan.arithmetic.dot, element_bytes(plan.arithmetic.dot)
    splits = partitions_of(plan.arithmetic, plan.gemm.k, reduction.split_k, _SPLIT_MULTIPLE)
    depth, group = panel_depth(strategy), _scale_group(plan, splits)
    weights, src = (
        None if splits.gathered.size else _in_place(plan, placements, name, group)
        for name in INPUTS
    )
    bits = 8 * size if weights is None else plan.gemm.a_type.bits
    along_k = weights is None or weights.along_k
    tile_m, tile_n = group_tile(strategy)
    room = LARGE_LOCAL_BYTES if dialect.takes_patches else _LOCAL_BYTES
    while True:
        group = min(group, depth)
        stage = (tile_m * bits // 8 + tile_n * size) * depth
        parameters = 16 * tile_m * depth // group if bits < 16 else 0
        if (stages := min((room - parameters) // stage, strategy.slm_buffers)) >= 2:
            break
        depth //= 2
    local = stages * stage + parameters

    format_, sums = ptx_format(plan, "src"), dot.accumulator
    instruction = f"m16n8k{instruction_terms(dot)}.row.col.{sums}.{format_}.{format_}.{sums}"
    defines: Defines = {"ITEM_M": 2, "RUN_M": 1 if along_k else 2, "STEP_M": 8}
    defines |= {
        "SLICE_N": 2,
        "COLUMN_STEP": 1,
        "DEPTH": depth,
        "STAGES": stages,
        "STAGES_IN_FLIGHT": f'"{stages - 2}"',
        "A_BITS": bits,
        "GROUP": group if bits < 16 else depth,
        "USES_HALF2": bits < 16 and _uses_half2(plan),
        "PTX_FORMAT": f'"{format_}"',
        "SUMS_F16": sums == DType.F16,
        "INSTRUCTION": f'"mma.sync.aligned.{instruction}"',
    }
    items = 64 * strategy.wg_m * strategy.wg_n
    config = TensorConfig("streamed", defines, (weights, src), splits, items)
    if local <= _LOCAL_BYTES:
        return config
    return config._replace(defines=defines | {"LOCAL_BYTES": f'"{local}"'}, directives=())


def _in_place(plan: Plan, placements: Placements, name: str, group: int) -> AlignedInput | None:
    aligned = aligned_input(plan, placements, name)
    if name == "weights" and dequantizes_weights(plan.arithmetic, plan.gemm.a_type):
        return aligned if group >= plan.arithmetic.dot.terms else None
    return aligned if aligned and aligned.along_k and needs_no_conversion(plan, name) else None


def _scale_group(plan: Plan, splits: Partitions) -> int:
    """The longest group along k that has one scale and zero point, and divides every partition."""
    ends = (end for _, end in splits.ranges)
    return math.gcd(panel_depth(plan.strategy), scale_group_size(plan, "weights"), *ends)


def _uses_half2(plan: Plan) -> bool:
    """Whether the 16-bit format holds each weight, zero point, difference and scale exactly."""
    staging, params = plan.arithmetic.weights, plan.problem.attrs.params()
    format_ = storage_type(plan.arithmetic.dot, "weights")
    integers = [plan.gemm.a_type]
    if staging.zero_point:
        integers.append(params[staging.zero_point].desc.type)
    most_bits = 8 if format_ == DType.F16 else 4
    return (
        all(not each.is_float and each.bits <= most_bits for each in integers)
        and staging.difference_rounding in ("f32", format_)
        and (staging.scale is None or params[staging.scale].desc.type == format_)
    )
