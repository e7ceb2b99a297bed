"""Plans `sort` and `topk`. Their values are the same anywhere, but ties decide the indices."""

from __future__ import annotations

from emugpu.plans.line_plans import SortPlan, lines_along
from emugpu.problem.strided import Strided

_NETWORK = 32


def plan_sort(
    values: Strided, indices: Strided, source: Strided, dim: int, descending: bool, stable: bool
) -> SortPlan:
    lines = lines_along(dim, source.shape, values.strides, indices.strides, source.strides)
    count = lines.along.size
    network = _NETWORK if count <= _NETWORK and not stable else 0
    return SortPlan(source.type, lines, descending, count, False, True, network)


def plan_topk(
    values: Strided, indices: Strided, source: Strided, k: int, dim: int, largest: bool, sorts: bool
) -> SortPlan:
    lines = lines_along(dim, source.shape, values.strides, indices.strides, source.strides)
    return SortPlan(source.type, lines, largest, k, True, sorts, _NETWORK if k <= _NETWORK else 0)
