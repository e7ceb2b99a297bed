"""PyTorch's kernels for `layer_norm` and `rms_norm`: a vectorized one, and one for any row."""

from __future__ import annotations

import math
from collections.abc import Sequence

from emugpu.planning.aten.rows import contiguous_offset
from emugpu.plans.row_order import RowOrder, by_warps
from emugpu.plans.row_plan import Register, RowBuilder, RowPlan
from emugpu.problem.strided import Strided
from emugpu.problem.tags import dense_strides

_VECTOR = 4
_MOST_VECTORIZED = 2**24  # That kernel counts elements in an f32.
_VECTORIZED = RowOrder(128, by_warps(128), run=_VECTOR)
_ANY_ROW = RowOrder(512, by_warps(512))
RMS_EPSILON = 2.0**-23


def plan_layer_norm(
    x: Strided,
    row_dims: int,
    weight: Strided | None,
    bias: Strided | None,
    epsilon: float,
    outputs: Sequence[Strided],
) -> RowPlan:
    """The outputs are the result, and perhaps each row's mean and reciprocal deviation."""
    rows = RowBuilder(x.shape, row_dims)
    values = _load(rows, x)
    row = x.shape[len(x.shape) - row_dims :]
    is_vectorized = _is_vectorized(math.prod(row), x, weight, bias)
    if is_vectorized:
        mean = rows.reduce("welford_reciprocal", values, _VECTORIZED)
    else:
        mean = rows.reduce("welford", values, _ANY_ROW)
    variance = rows.apply("div", rows.statistic("squared_deviations", mean), math.prod(row))
    scale = rows.apply("rsqrt", rows.apply("add", variance, epsilon))
    centred = rows.apply("sub", values, mean)
    if weight:
        factors = rows.apply("mul", centred, scale), _load(rows, weight)
    else:
        factors = centred, scale
    if not bias:
        result = rows.apply("mul", *factors) if is_vectorized else rows.apply("fma", *factors, 0)
    elif weight or not is_vectorized:
        result = rows.apply("fma", *factors, _load(rows, bias))
    else:
        result = _fused_but_first(rows, factors, _load(rows, bias), row)
    for register, out in zip((result, mean, scale), outputs, strict=False):
        rows.store(register, out.type, out.shape, out.strides)
    return rows.plan()


def plan_rms_norm(
    x: Strided, row_dims: int, weight: Strided | None, epsilon: float, out: Strided
) -> RowPlan:
    rows = RowBuilder(x.shape, row_dims)
    values = _load(rows, x)
    length = math.prod(x.shape[len(x.shape) - row_dims :])
    if _is_vectorized(length, x, weight):
        square = rows.apply("div", rows.reduce("sum_squares", values, _VECTORIZED), length)
    else:
        mean = rows.reduce("welford", values, _ANY_ROW)
        variance = rows.apply("div", rows.statistic("squared_deviations", mean), length)
        square = rows.apply("fma", mean, mean, variance)
    result = rows.apply("mul", values, rows.apply("rsqrt", rows.apply("add", square, epsilon)))
    if weight:
        result = rows.apply("mul", result, _load(rows, weight))
    rows.store(result, out.type, out.shape, out.strides)
    return rows.plan()


def _load(rows: RowBuilder, x: Strided) -> Register:
    return rows.load(x.type, x.shape, x.strides)


def _is_vectorized(length: int, *inputs: Strided | None) -> bool:
    offsets = [contiguous_offset(each) for each in inputs if each]
    return length <= _MOST_VECTORIZED and all(each % _VECTOR == 0 for each in (length, *offsets))


def _fused_but_first(
    rows: RowBuilder, factors: tuple[Register, Register], bias: Register, row: tuple[int, ...]
) -> Register:
    """With no weight, the compiler left the first multiply-add of each vector unfused."""
    pattern = b"\1".ljust(_VECTOR, b"\0") * (math.prod(row) // _VECTOR)
    is_first = rows.load("u8", row, dense_strides(row), values=pattern)
    unfused = rows.apply("add", rows.apply("mul", *factors), bias)
    return rows.apply("where", is_first, unfused, rows.apply("fma", *factors, bias))
