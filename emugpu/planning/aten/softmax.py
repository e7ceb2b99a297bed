"""PyTorch's softmax kernels: by warp, by block and spatial. They differ only in their sums."""

from __future__ import annotations

import math

from emugpu.planning.aten.rows import (
    contiguous_offset,
    floor_power_of_two,
    vector_elements,
)
from emugpu.plans.row_order import WARP, Edges, RowOrder, by_warps, halve
from emugpu.plans.row_plan import RowBuilder, RowPlan
from emugpu.problem.strided import Strided
from emugpu.problem.tags import dense_strides

_BLOCK_THREADS = 1024
_MOST_BY_WARP = 2048
_MOST_IN_REGISTERS = 9 * _BLOCK_THREADS
_SHARED_VECTORS = 49024 // 16  # what is left of 48 KB of shared memory beside the warps' results
_SPATIAL_WIDTH = 64
_LOWEST = float.fromhex("-0x1.fffffep127")


def plan_softmax(x: Strided, dim: int, out: Strided, logarithm: bool) -> RowPlan:
    """`dim` counts from 0. The output has the input's type, or is f32 for an f16 input."""
    if not x.shape:
        x, out = x._replace(shape=(1,), strides=(1,)), out._replace(shape=(1,), strides=(1,))
    axes = [*(each for each in range(len(x.shape)) if each != dim), dim]
    shape = [x.shape[each] for each in axes]
    rows = RowBuilder(shape, 1)
    values = rows.load(x.type, shape, [x.strides[each] for each in axes])
    largest = rows.reduce("max", values, _dealt_singly(_warp_for(shape[-1])))
    shifted = rows.apply("sub", values, largest)
    powers = rows.apply("exp", shifted)
    total = rows.reduce("sum", powers, _order(x, dim, widens=out.type != x.type))
    if logarithm:
        # Subtracting again is faster than keeping the differences of a long row.
        shifted = rows.apply("sub", values, largest)
        result = rows.apply("add", shifted, rows.apply("neg", rows.apply("log", total)))
    else:
        result = rows.apply("div", powers, total)
    rows.store(result, out.type, shape, [out.strides[each] for each in axes])
    return rows.plan()


def plan_exponentials(count: int, length: int) -> RowPlan:
    """Softmax of dense f32 rows without its division. It stores the powers, and then their sums.

    A row of minus infinities gives zeros, and a sum of one half.
    """
    shape, strides, order = (count, length), (length, 1), _dealt_singly(_warp_for(length))
    rows = RowBuilder(shape, 1)
    values = rows.load("f32", shape, strides)
    largest = rows.apply("max", rows.reduce("max", values, order), _LOWEST)
    powers = rows.apply("exp", rows.apply("sub", values, largest))
    total = rows.apply("maximum", rows.reduce("sum", powers, order), 0.5)
    rows.store(powers, "f32", shape, strides)
    rows.store(total, "f32", (count, 1), (1, 1))
    return rows.plan()


def _warp_for(length: int) -> int:
    """Further threads would only add zeros."""
    return min(WARP, floor_power_of_two(2 * length - 1))


def _dealt_singly(threads: int) -> RowOrder:
    return RowOrder(threads, halve(threads))


def _order(x: Strided, dim: int, widens: bool) -> RowOrder:
    length, inner = x.shape[dim], math.prod(x.shape[dim + 1 :])
    if inner > 1:
        threads = min(_BLOCK_THREADS // inner, length) if inner <= _SPATIAL_WIDTH <= length else 1
        return _dealt_singly(floor_power_of_two(threads))
    if length <= (_MOST_BY_WARP // 2 if widens else _MOST_BY_WARP):
        return _dealt_singly(_warp_for(length))
    joins = by_warps(_BLOCK_THREADS)
    if length <= _MOST_IN_REGISTERS and not widens:
        return RowOrder(_BLOCK_THREADS, joins)
    vector, offset = vector_elements(x.type), contiguous_offset(x)
    if length < _SHARED_VECTORS * vector and length % vector == offset % vector == 0:
        return RowOrder(_BLOCK_THREADS, joins, run=vector)
    strides = dense_strides(x.shape)
    edges = Edges(
        vector=vector,
        offset=offset,
        strides=strides[:dim] + strides[dim + 1 :],
        head_threads=_BLOCK_THREADS,
        body_multiple=_BLOCK_THREADS * vector,
    )
    return RowOrder(_BLOCK_THREADS, joins, run=vector, edges=edges)
