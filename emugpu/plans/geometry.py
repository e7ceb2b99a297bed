"""Which outputs each hardware thread of a launch computes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from emugpu.devices.strategy import Strategy
from emugpu.plans.launches import Launch, Range3, ceil_div
from emugpu.problem.gemm_desc import GemmDesc, is_transposed


class ThreadTile(NamedTuple):
    """The outputs of one thread, clipped to the launch's block. Empty if they lie outside it."""

    batch: int
    i: range
    j: range


def group_grid(launch: Launch) -> Range3:
    x, y, z = (size // local for size, local in zip(*launch.grid, strict=True))
    return x, y, z


def threads_per_group(strategy: Strategy, launch: Launch) -> int:
    return ceil_div(math.prod(launch.grid.lws), strategy.subgroup_size)


def groups_per_wave(hw_threads: int, strategy: Strategy, launch: Launch) -> int:
    """How many work-groups run at once. A work-group starts only when all its threads can."""
    return max(1, hw_threads // threads_per_group(strategy, launch))


def along_m_and_n(strategy: Strategy, along_0: int, along_1: int) -> tuple[int, int]:
    """Values for launch dimensions 0 and 1, reordered as those for m and n."""
    return (along_1, along_0) if strategy.loop_order == "nmk" else (along_0, along_1)


def group_shape(strategy: Strategy, launch: Launch) -> tuple[int, int]:
    """How many tiles one work-group has along m and along n."""
    lanes = 1 if strategy.kind == "rows" else strategy.subgroup_size
    return along_m_and_n(strategy, launch.grid.lws[0] // lanes, launch.grid.lws[1])


def place_in_group(strategy: Strategy, launch: Launch, thread: int) -> tuple[int, int]:
    """Where along m and n a thread of a tiled launch lies in its work-group."""
    y, x = divmod(thread, launch.grid.lws[0] // strategy.subgroup_size)
    return along_m_and_n(strategy, x, y)


def tiles_of_thread(
    gemm: GemmDesc, strategy: Strategy, launch: Launch, group: Range3, thread: int
) -> Iterator[ThreadTile]:
    """The thread's one tile in a tiled launch, or all its work-items' tiles in a reference one."""
    lanes = strategy.subgroup_size
    items = range(thread * lanes, min((thread + 1) * lanes, math.prod(launch.grid.lws)))
    if strategy.kind == "rows":
        for item in items:
            yield _tile(strategy, launch, group[2], 0, group[1] * launch.grid.lws[1] + item)
    elif strategy.kind == "strided":
        along_m = ceil_div(launch.size_m, strategy.unroll_m)
        along_n = ceil_div(launch.size_n, strategy.unroll_n)
        for item in items:
            first = group[0] * launch.grid.lws[0] + item
            for number in range(first, gemm.batch * along_m * along_n, launch.grid.gws[0]):
                batch, rest = divmod(number, along_m * along_n)
                if is_transposed(gemm.problem.dst):
                    yield _tile(strategy, launch, batch, rest // along_n, rest % along_n)
                else:
                    yield _tile(strategy, launch, batch, rest % along_m, rest // along_m)
    else:
        group_m, group_n = along_m_and_n(strategy, group[0], group[1])
        wg_m, wg_n = group_shape(strategy, launch)
        local_m, local_n = place_in_group(strategy, launch, thread)
        yield _tile(strategy, launch, group[2], group_m * wg_m + local_m, group_n * wg_n + local_n)


def owner_of(
    strategy: Strategy, launch: Launch, batch: int, i: int, j: int
) -> tuple[Range3, int] | None:
    """The work-group and thread that compute output (i, j), counted from the block's origin.

    None in a strided launch, where that depends on the number of work-groups.
    """
    if strategy.kind == "strided":
        return None
    wg_m, wg_n = group_shape(strategy, launch)
    group_m, local_m = divmod(i // strategy.unroll_m, wg_m)
    group_n, local_n = divmod(j // strategy.unroll_n, wg_n)
    if strategy.kind == "rows":
        return (group_m, group_n, batch), local_n // strategy.subgroup_size
    x, y = along_m_and_n(strategy, local_m, local_n)
    thread = x + y * (launch.grid.lws[0] // strategy.subgroup_size)
    return (*along_m_and_n(strategy, group_m, group_n), batch), thread


def _tile(strategy: Strategy, launch: Launch, batch: int, index_m: int, index_n: int) -> ThreadTile:
    def clipped(start: int, size: int, index: int, unroll: int) -> range:
        return range(start, start + size)[index * unroll : (index + 1) * unroll]

    return ThreadTile(
        batch,
        clipped(launch.start_m, launch.size_m, index_m, strategy.unroll_m),
        clipped(launch.start_n, launch.size_n, index_n, strategy.unroll_n),
    )
