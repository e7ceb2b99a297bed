"""Which outputs each hardware thread of a launch computes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from emugpu.devices.strategy import Strategy
from emugpu.plans.launches import Launch, Range3, ceil_div
from emugpu.problem.gemm_desc import GemmDesc, is_transposed


class ThreadTile(NamedTuple):
    """A piece of C, cut to the launch's block; empty if it lies wholly outside."""

    batch: int
    i: range
    j: range


def group_grid(launch: Launch) -> Range3:
    x, y, z = (size // local for size, local in zip(launch.gws, launch.lws, strict=True))
    return x, y, z


def threads_per_group(strategy: Strategy, launch: Launch) -> int:
    return ceil_div(math.prod(launch.lws), strategy.subgroup_size)


def groups_per_wave(hw_threads: int, strategy: Strategy, launch: Launch) -> int:
    """A group starts only when all of its threads can."""
    return max(1, hw_threads // threads_per_group(strategy, launch))


def along_m_and_n(strategy: Strategy, along_0: int, along_1: int) -> tuple[int, int]:
    """Launch dimensions 0 and 1, reordered."""
    return (along_1, along_0) if strategy.loop_order == "nmk" else (along_0, along_1)


def group_shape(strategy: Strategy, launch: Launch) -> tuple[int, int]:
    """The tiles of one work-group along m and n."""
    lanes = 1 if strategy.kind == "rows" else strategy.subgroup_size
    return along_m_and_n(strategy, launch.lws[0] // lanes, launch.lws[1])


def place_in_group(strategy: Strategy, launch: Launch, thread: int) -> tuple[int, int]:
    """Where along m and n a thread of a tiled launch lies in its work-group."""
    y, x = divmod(thread, launch.lws[0] // strategy.subgroup_size)
    return along_m_and_n(strategy, x, y)


def tiles_of_thread(
    gemm: GemmDesc, strategy: Strategy, launch: Launch, group: Range3, thread: int
) -> Iterator[ThreadTile]:
    """One tile in a tiled launch. In a reference launch, those of all the thread's work-items."""
    lanes = strategy.subgroup_size
    items = range(thread * lanes, min((thread + 1) * lanes, math.prod(launch.lws)))
    if strategy.kind == "rows":
        for item in items:
            yield _tile(strategy, launch, group[2], 0, group[1] * launch.lws[1] + item)
    elif strategy.kind == "strided":
        along_m = ceil_div(launch.size_m, strategy.unroll_m)
        along_n = ceil_div(launch.size_n, strategy.unroll_n)
        for item in items:
            first = group[0] * launch.lws[0] + item
            for number in range(first, gemm.batch * along_m * along_n, launch.gws[0]):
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
    """The group and thread whose place it is to compute (i, j), counted from the block's origin.

    None in a strided launch, where that depends on how many groups there are.
    """
    if strategy.kind == "strided":
        return None
    wg_m, wg_n = group_shape(strategy, launch)
    group_m, local_m = divmod(i // strategy.unroll_m, wg_m)
    group_n, local_n = divmod(j // strategy.unroll_n, wg_n)
    if strategy.kind == "rows":
        return (group_m, group_n, batch), local_n // strategy.subgroup_size
    x, y = along_m_and_n(strategy, local_m, local_n)
    thread = x + y * (launch.lws[0] // strategy.subgroup_size)
    return (*along_m_and_n(strategy, group_m, group_n), batch), thread


def _tile(strategy: Strategy, launch: Launch, batch: int, index_m: int, index_n: int) -> ThreadTile:
    def cut(start: int, size: int, index: int, unroll: int) -> range:
        return range(start, start + size)[index * unroll : (index + 1) * unroll]

    return ThreadTile(
        batch,
        cut(launch.start_m, launch.size_m, index_m, strategy.unroll_m),
        cut(launch.start_n, launch.size_n, index_n, strategy.unroll_n),
    )
