"""The sizes, strides and scalars of a call, as the struct `Numbers` of `kernels/operands.cl`.

They reach a kernel in a buffer, so that other values need no other program.
"""

from __future__ import annotations

import math
import struct

import numpy as np

from emugpu.backends.opencl.binding import Placement, Placements, layout_of, operand_types, steps_of
from emugpu.plans.arithmetic import dropout_threshold
from emugpu.plans.plan import Plan
from emugpu.problem.tensor import MAX_RANK
from emugpu.problem.window import Window

MAX_BATCH_RANK = MAX_RANK - 2


def pack_numbers(plan: Plan, placements: Placements) -> bytes:
    gemm, window, dropout = plan.gemm, plan.problem.window, plan.problem.attrs.dropout
    integers = [gemm.m, gemm.n, gemm.k]
    integers += (dropout.seed, dropout_threshold(dropout)) if dropout else (0, 0)
    integers += (gemm.batch, *_padded(plan.problem.dst.shape[-3::-1]))
    if window:
        integers += (*window.output, *window.image, *window.stride, *window.padding)
        integers += steps_of(placements["src"])[-3:]
    else:
        integers += [0] * 15
    for name in operand_types(plan):
        layout = layout_of(plan, name, placements[name])
        integers += (layout.offset, layout.i_step, layout.j_step, *_padded(layout.batch_steps))
    scalars = [value for step in plan.arithmetic.steps for value in (step.alpha, step.beta)]
    packed = struct.pack(f"{len(integers)}q{len(scalars) + 2}f", *integers, *scalars, 0, 0)
    return packed + _taps(window, placements["src"], gemm.k) if window else packed


def _padded(values: tuple[int, ...]) -> tuple[int, ...]:
    return values + (0,) * (MAX_BATCH_RANK - len(values))


def _taps(window: Window, image: Placement, k: int) -> bytes:
    """For each h: the bytes from the window's corner to its element, and that shift in each dim."""
    channels = k // math.prod(window.kernel)
    places = np.indices((channels, *window.kernel), np.int64).reshape(4, -1).T
    places *= (1, *window.dilation)
    offsets = (places * steps_of(image)[-4:]).sum(axis=1)
    return np.column_stack([offsets, places[:, 1:]]).tobytes()
