"""A plan made ready for the fast path."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from emugpu.backends.cpu.encoding import Record, encode_arithmetic, operand_numbers
from emugpu.backends.cpu.engine._emugpu_engine import run_launches
from emugpu.backends.cpu.engine.binding import StoredLaunches, StoredRoute
from emugpu.backends.cpu.routes import encode_route
from emugpu.errors import CheckFailed
from emugpu.plans.geometry import along_m_and_n, group_grid, group_shape
from emugpu.plans.launches import Launch, TiledLaunches
from emugpu.plans.order import order_of
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Region

# A long k has millions of launches, which must not all be in memory at once.
_LAUNCHES_PER_TABLE = 256


def load(plan: Plan) -> Callable[[dict[str, Any]], None]:
    """A function that writes the result into `arrays["dst"]`."""
    arithmetic = encode_arithmetic(plan)
    if len(plan.launches) <= _LAUNCHES_PER_TABLE:
        return partial(run_launches, arithmetic, next(_tables(plan)))

    def run(arrays: dict[str, Any]) -> None:
        for table in _tables(plan):
            run_launches(arithmetic, table, arrays)

    return run


def _tables(plan: Plan) -> Iterator[StoredLaunches]:
    arithmetic, gemm, launches = plan.arithmetic, plan.gemm, plan.launches
    reduction, numbers = arithmetic.reduction, operand_numbers(plan.problem)
    regions = reduction.regions(gemm.batch, gemm.n, gemm.m)
    routes: list[StoredRoute] = []
    known: dict[object, int] = {}

    def route_of(size_k: int, region: Region) -> int:
        key = size_k, region.levels if reduction.race_seed is None else region
        if key not in known:
            known[key] = len(routes)
            order = order_of(arithmetic, size_k, region)
            routes.append(encode_route(order, arithmetic.dot, numbers).stored)
        return known[key]

    for first in range(0, max(len(launches), 1), _LAUNCHES_PER_TABLE):
        records = [
            record | {"route": route_of(launch.size_k, region)}
            for launch in _launches_from(plan, first)
            for region, record in _parts_of_launch(plan, launch, regions)
        ]
        yield StoredLaunches(records, routes)


def _launches_from(plan: Plan, first: int) -> Sequence[Launch]:
    """One table's launches. One row's blocks of k come together, for the engine to take at once."""
    launches = plan.launches[first : first + _LAUNCHES_PER_TABLE]
    if isinstance(plan.launches, TiledLaunches) and 1 in (plan.gemm.m, plan.gemm.n):
        return sorted(launches, key=lambda launch: (launch.start_m, launch.start_n))
    return launches


def _parts_of_launch(
    plan: Plan, launch: Launch, regions: list[Region]
) -> Iterator[tuple[Region, Record]]:
    """The launch within each region that it reaches."""
    batch, (m, n), (unroll_m, unroll_n) = _launched(plan, launch)
    for region in regions:
        entries, columns, rows = map(_common, (batch, m, n), _spans(region))
        if entries and columns and rows:
            record = {
                "m": {"start": columns.start, "size": len(columns), "unroll": unroll_m},
                "n": {"start": rows.start, "size": len(rows), "unroll": unroll_n},
                "start_k": launch.start_k,
                "first_batch": entries.start,
                "batch": len(entries),
                "last_block": launch.last_k_block,
            }
            yield region, record


def _spans(region: Region) -> tuple[range, range, range]:
    return region.batch, region.columns, region.rows


def _common(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _launched(plan: Plan, launch: Launch) -> tuple[range, list[range], tuple[int, int]]:
    """The batch entries and the outputs along m and n that the launch's work-groups hold, and how
    many one EU thread has. The rest stay unwritten."""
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
    axes = zip(starts, sizes, groups, threads, unrolls, strict=True)
    held = [range(start, start + min(size, a * b * c)) for start, size, a, b, c in axes]
    return range(batch), held, unrolls
