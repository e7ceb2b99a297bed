"""A plan made ready for the fast path."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from emugpu.backends.cpu._emugpu_engine import Engine
from emugpu.errors import CheckFailed
from emugpu.plans.arithmetic import dropout_threshold
from emugpu.plans.geometry import along_m_and_n, group_grid, group_shape
from emugpu.plans.launches import Launch
from emugpu.plans.plan import Plan

# A long k has millions of launches, which must not all be in memory at once.
_LAUNCHES_PER_TABLE = 256


def engine_for(plan: Plan) -> Engine:
    dropout = plan.problem.attrs.dropout
    return Engine(plan, 0 if dropout is None else dropout_threshold(dropout))


class Program:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._engine = engine_for(plan)
        short = len(plan.launches) <= _LAUNCHES_PER_TABLE
        self._kept_tables = list(self._tables()) if short else None

    def run(self, arrays: dict[str, Any]) -> None:
        """Write the result into arrays["dst"]."""
        for table in self._kept_tables or self._tables():
            self._engine.run(arrays, table)

    def _tables(self) -> Iterator[np.ndarray]:
        launches = self._plan.launches
        for first in range(0, len(launches), _LAUNCHES_PER_TABLE):
            some = launches[first : first + _LAUNCHES_PER_TABLE]
            yield np.array([_table_row(self._plan, launch) for launch in some], np.int64)


def _table_row(plan: Plan, launch: Launch) -> tuple[int, ...]:
    """The columns that engine/walk.pxi names."""
    strategy, gemm = plan.strategy, plan.gemm
    x, y, batch = group_grid(launch)
    if strategy.kind == "tiled":
        groups, threads = along_m_and_n(strategy, x, y), group_shape(strategy, launch)
        unrolls = strategy.unroll_m, strategy.unroll_n
    elif strategy.kind == "rows":
        groups, threads, unrolls = (x, y), (strategy.unroll_m, launch.lws[1]), (1, 1)
    else:  # Work-items stride over the tiles, so any number of them covers every one.
        groups, threads, unrolls = (min(x, 1), 1), (launch.size_m, launch.size_n), (1, 1)
        batch = gemm.batch

    starts, sizes = (launch.start_m, launch.start_n), (launch.size_m, launch.size_n)
    spans = zip((*starts, launch.start_k, 0), (*sizes, launch.size_k, batch), strict=True)
    for (start, size), limit in zip(spans, (gemm.m, gemm.n, gemm.k, gemm.batch), strict=True):
        if not 0 <= start <= start + size <= limit:
            raise CheckFailed(f"out of bounds: {launch} leaves the problem {plan.problem}")
    m, n = zip(starts, sizes, groups, threads, unrolls, strict=True)
    return (*m, *n, launch.start_k, launch.size_k, launch.last_k_block, batch)
