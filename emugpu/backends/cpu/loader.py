"""Loads a plan for the CPU engine: encodes its arithmetic, launches and reduction programs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from emugpu.backends.cpu.encoding import Record, encode_arithmetic, operand_numbers
from emugpu.backends.cpu.engine import records
from emugpu.backends.cpu.engine._emugpu_engine import run_launches
from emugpu.backends.cpu.engine.binding import StoredLaunches
from emugpu.backends.cpu.engine.chain_tables import add_chains
from emugpu.backends.cpu.engine.program import StoredProgram
from emugpu.backends.cpu.kept_tables import KeptTable
from emugpu.backends.cpu.reduction_program import encode_program
from emugpu.errors import CheckFailed
from emugpu.plans.arithmetic import Staging
from emugpu.plans.geometry import along_m_and_n, group_grid, group_shape
from emugpu.plans.launches import Launch, TiledLaunches
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Region
from emugpu.plans.reduction_program import program_of
from emugpu.problem.dtypes import DType

# A long k has millions of launches, which must not all be in memory at once.
_LAUNCHES_PER_TABLE = 256
_SMALL_TABLE_BYTES = 4096  # less than the rest of a plan takes


def load(plan: Plan) -> Callable[[dict[str, Any]], None]:
    """Return a function that runs the plan, and writes the result into `arrays["dst"]`."""
    arithmetic = encode_arithmetic(plan)
    if len(plan.launches) <= _LAUNCHES_PER_TABLE:
        table = next(_tables(plan))
        if table.nbytes <= _SMALL_TABLE_BYTES:
            return partial(run_launches, arithmetic, table)
        return KeptTable(arithmetic, table, lambda: next(_tables(plan)))

    def run(arrays: dict[str, Any]) -> None:
        for table in _tables(plan):
            run_launches(arithmetic, table, arrays)

    return run


def _tables(plan: Plan) -> Iterator[StoredLaunches]:
    """Encode the launches, a table at a time. Launches that sum k alike share a program."""
    arithmetic, gemm, launches = plan.arithmetic, plan.gemm, plan.launches
    reduction, numbers = arithmetic.reduction, operand_numbers(plan.problem)
    regions = reduction.regions(gemm.batch, gemm.n, gemm.m)
    programs: list[StoredProgram] = []
    known: dict[object, int] = {}

    def index_of(size_k: int, region: Region) -> int:
        key = size_k, region.levels if reduction.race_seed is None else region
        if key not in known:
            known[key] = len(programs)
            order = program_of(arithmetic, size_k, region)
            programs.append(encode_program(order, arithmetic.dot, numbers))
            if _may_sum_by_chains(plan):
                add_chains(programs[-1], order.k_indices)
        return known[key]

    for first in range(0, max(len(launches), 1), _LAUNCHES_PER_TABLE):
        pieces = [
            record | {"program": index_of(launch.size_k, region)}
            for launch in _launches_from(plan, first)
            for region, record in _split_by_region(plan, launch, regions)
        ]
        yield StoredLaunches(pieces, programs)


def _may_sum_by_chains(plan: Plan) -> bool:
    """Whether it has few rows or columns, and runs f32 FMAs on its inputs as they are stored."""
    arithmetic = plan.arithmetic
    return (
        min(plan.gemm.m, plan.gemm.n) <= records.MOST_CHAIN_ROWS
        and (arithmetic.dot.kind, arithmetic.accumulator) == ("fma", DType.F32)
        and arithmetic.src == arithmetic.weights == Staging()
        and arithmetic.start is None
        and plan.problem.window is None
    )


def _launches_from(plan: Plan, first: int) -> Sequence[Launch]:
    """The launches of one table. For a GEMV, the k blocks of the same outputs are made adjacent, so
    that the engine can run them in one pass."""
    launches = plan.launches[first : first + _LAUNCHES_PER_TABLE]
    if isinstance(plan.launches, TiledLaunches) and 1 in (plan.gemm.m, plan.gemm.n):
        return sorted(launches, key=lambda launch: (launch.start_m, launch.start_n))
    return launches


def _split_by_region(
    plan: Plan, launch: Launch, regions: list[Region]
) -> Iterator[tuple[Region, Record]]:
    """Clip a launch to each region of the output that it overlaps, and encode those pieces."""
    batch, (m, n), (unroll_m, unroll_n) = _coverage(plan, launch)
    for region in regions:
        entries, columns, rows = map(
            _overlap, (batch, m, n), (region.batch, region.columns, region.rows)
        )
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


def _overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _coverage(plan: Plan, launch: Launch) -> tuple[range, list[range], tuple[int, int]]:
    """Return what a launch's work-groups cover: the batch entries, the output ranges along m and n,
    and one EU thread's tile size. Outputs that no work-group covers stay unwritten."""
    strategy, gemm = plan.strategy, plan.gemm
    x, y, batch = group_grid(launch)
    if strategy.kind == "tiled":
        groups, threads = along_m_and_n(strategy, x, y), group_shape(strategy, launch)
        unrolls = strategy.unroll_m, strategy.unroll_n
    elif strategy.kind == "rows":
        groups, threads, unrolls = (x, y), (strategy.unroll_m, launch.grid.lws[1]), (1, 1)
    else:  # Work-items stride over the tiles, so any number of them covers every one.
        groups, threads, unrolls = (min(x, 1), 1), (launch.size_m, launch.size_n), (1, 1)
        batch = gemm.batch

    starts, sizes = (launch.start_m, launch.start_n), (launch.size_m, launch.size_n)
    spans = zip((*starts, launch.start_k, 0), (*sizes, launch.size_k, batch), strict=True)
    for (start, size), limit in zip(spans, (gemm.m, gemm.n, gemm.k, gemm.batch), strict=True):
        if not 0 <= start <= start + size <= limit:
            raise CheckFailed(f"out of bounds: {launch} leaves the problem {plan.problem}")
    axes = zip(starts, sizes, groups, threads, unrolls, strict=True)
    covered = [range(start, start + min(size, a * b * c)) for start, size, a, b, c in axes]
    return range(batch), covered, unrolls
