"""A call's sizes, strides and scalars, packed as the struct `CallInfo` of `kernels/operands.cl`.

They are passed in a buffer, so that one compiled program serves any values.
"""

from __future__ import annotations

import math
import struct

import numpy as np

from emugpu.backends.opencl.binding import (
    Placement,
    Placements,
    broadcast_strides,
    groups_of,
    operand_types,
    strides_of,
)
from emugpu.plans.arithmetic import dropout_threshold
from emugpu.plans.launches import ceil_div
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType
from emugpu.problem.tensor import MAX_RANK
from emugpu.problem.window import Window

MAX_BATCH_RANK = MAX_RANK - 2
TYPE_NUMBERS = {type_: number for number, type_ in enumerate(DType)}

_FAR_OUTSIDE = -(2**40)
_LAYOUT = struct.Struct(f"{3 + MAX_BATCH_RANK}q{2 * (2 + MAX_BATCH_RANK)}I2i")


def pack_call_info(
    plan: Plan, placements: Placements, operands: int = 0, with_scalars: bool = True
) -> bytes:
    """The struct's bytes. Its array of layouts is padded to at least `operands` entries."""
    gemm, window, dropout = plan.gemm, plan.problem.window, plan.problem.attrs.dropout
    integers = [gemm.m, gemm.n, gemm.k]
    integers += (dropout.seed, dropout_threshold(dropout)) if dropout else (0, 0)
    integers.append(plan.problem.attrs.rounding.seed if plan.problem.attrs.rounding else 0)
    integers += (gemm.batch, *_padded(plan.problem.dst.shape[-3::-1]))
    if window:
        integers += (*window.output, *window.image, *window.stride, *window.padding)
        integers += broadcast_strides(placements["src"])[-3:]
    else:
        integers += [0] * 15
    packed = struct.pack(f"{len(integers)}q", *integers)
    layouts = (_layout(plan, *each, placements) for each in operand_types(plan).items())
    packed += b"".join(layouts).ljust(operands * _LAYOUT.size, b"\0")
    steps = plan.arithmetic.steps if with_scalars else ()
    scalars = [value for step in steps for value in (step.alpha, step.beta)]
    packed += struct.pack(f"{len(scalars) + 2}f", *scalars, 0, 0)
    return packed + _taps(window, placements["src"], gemm.k) if window else packed


def _layout(plan: Plan, name: str, type_: DType, placements: Placements) -> bytes:
    strides = strides_of(plan, name, placements[name])
    groups = (*groups_of(plan, name), *[1] * MAX_BATCH_RANK)[: 2 + MAX_BATCH_RANK]
    return _LAYOUT.pack(
        *(strides.offset, strides.i_step, strides.j_step, *_padded(strides.batch_steps)),
        *(word for group in groups for word in _divisor(group)),
        TYPE_NUMBERS[type_],
        placements[name].packed,
    )


def _divisor(group: int) -> tuple[int, int]:
    """A multiplier and a shift that divide any index below 2^31 by `group`."""
    shift = 31 + (min(group, 2**31) - 1).bit_length()
    return ceil_div(2**shift, group), shift


def _padded(values: tuple[int, ...]) -> tuple[int, ...]:
    return values + (0,) * (MAX_BATCH_RANK - len(values))


def _taps(window: Window, image: Placement, k: int) -> bytes:
    """For each k index, the offset from the window's corner: in bytes, and along each dim."""
    order = window.tap_order
    channels = order.channels if order else k // math.prod(window.kernel)
    taps = np.indices((channels, *window.kernel), np.int64).reshape(4, -1).T
    taps *= (1, *window.dilation)
    offsets = (taps * broadcast_strides(image)[-4:]).sum(axis=1)
    table = np.column_stack([offsets, taps[:, 1:]])
    if order:  # the last row, for the order's zeros, is outside every image
        table = np.vstack([table, [0, _FAR_OUTSIDE, 0, 0]])[order.columns(window.kernel)]
    return table.tobytes()
