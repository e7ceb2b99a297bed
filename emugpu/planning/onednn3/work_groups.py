"""The work-groups that oneDNN's host code launches for a gemmstone kernel."""

from __future__ import annotations

import math
from typing import NamedTuple

from emugpu.planning.onednn3 import walks
from emugpu.planning.onednn3.choice import Choice
from emugpu.plans.launches import WorkSizes, ceil_div, round_up

_LEAST_HILBERT_K, _NO_CURVE = 65, 512


class WorkGroups(NamedTuple):
    """The grid of work-groups. `sizes` counts threads, in the order of the launch's dimensions."""

    sizes: WorkSizes
    walk: str  # "" if the grid is launched as it is, and otherwise how it is numbered in a line
    m_first: bool
    is_persistent: bool
    resident: int  # how many the GPU holds at once

    @property
    def shape(self) -> tuple[int, int]:
        """How many there are along m and along n."""
        (x, y, _), (local_x, local_y, _) = self.sizes
        return (x // local_x, y // local_y) if self.m_first else (y // local_y, x // local_x)


def work_groups_of(choice: Choice) -> WorkGroups:
    entry, query, split = choice.entry, choice.query, choice.estimate
    capacity = query.gpu.capacity(entry.built_grf)
    walk, m_first, is_persistent = _order(choice, capacity)
    phases = 64 // query.dst_bytes if entry.c_interleave else 1
    threads = [
        ceil_div(query.m, entry.unroll_m),
        round_up(ceil_div(query.n, entry.unroll_n), phases * entry.built_wg_n),
        ceil_div(query.k, split.k0) if split.is_global else split.wg_k,
    ]
    if entry.c_interleave and query.matmul.dst_layout.leading % 16:
        width, _ = entry.group_tile
        threads[0] += entry.wg_m * ceil_div(width + phases - 1, width)
    group = [entry.wg_m, entry.built_wg_n, min(split.wg_k, threads[2])]
    if not m_first:
        threads[:2], group[:2] = threads[1::-1], group[1::-1]
    if query.gpu.hw in ("xe_lp", "xe_hpg") and group[0] > 1:
        threads[0] = round_up(threads[0], 2)  # EUs run in fused pairs
    if split.is_global and choice.stores_first:
        threads[2] += group[2]  # one more work-group, which only prepares the sums
    last = max((dim for dim in range(3) if threads[dim] > 1 < group[dim]), default=-1)
    for dim in range(3):
        if entry.wg_fixed or threads[dim] > group[dim]:
            threads[dim] = round_up(threads[dim], group[dim])
        elif dim < last and query.gpu.hw != "xe_lp":
            threads[dim] = group[dim] = 1 << (threads[dim] - 1).bit_length()
        else:
            group[dim] = threads[dim]
    sizes = WorkSizes(
        (threads[0], threads[1] * entry.built_wg_expand, threads[2] * query.matmul.batch),
        (group[0], group[1] * entry.built_wg_expand, group[2]),
    )
    cores = query.gpu.cores
    resident = max(capacity // cores // math.prod(sizes.lws), 1) * cores
    return WorkGroups(sizes, walk, m_first, is_persistent, resident)


def _order(choice: Choice, capacity: int) -> tuple[str, bool, bool]:
    """The kernel's own walk is only kept for a grid that is large in both directions."""
    entry, query, split = choice.entry, choice.query, choice.estimate
    walk, m_first = entry.walk, entry.first_dim == "m"
    is_persistent = entry.persistent and not query.matmul.batch_dims
    if entry.keeps_walk:
        return walk, m_first, is_persistent
    width, height = entry.group_tile
    wide, high = ceil_div(query.m, width), ceil_div(query.n, height)
    room = capacity // (
        entry.wg_m * entry.built_wg_n * (1 if split.is_stream else entry.built_wg_k)
    )
    short_m, short_n = wide**2 <= 2 * room, high**2 <= 2 * room
    if query.gpu.hw in ("xe_lp", "xe_hpg") and (entry.wg_m % 2 or entry.built_wg_n % 2):
        short_m = short_n = False
    if wide * high <= room:
        is_persistent = is_persistent and split.is_stream
        walk = "linear" if split.is_stream or (split.is_global and entry.k_stream) else ""
    elif short_m or short_n:
        walk, m_first = "linear", m_first if short_m == short_n else short_m
    return walk or "linear" * entry.warms_tlb, m_first, is_persistent


def work_sizes(choice: Choice, groups: WorkGroups, count: int, lanes: int) -> WorkSizes:
    """What is enqueued, where a line of work-groups has `count` pieces of work."""
    (x, y, z), (local_x, local_y, local_z) = groups.sizes
    if groups.walk:
        count = min(count, groups.resident) if groups.is_persistent else count
        x, y = local_x * (count + choice.entry.warms_tlb), local_y
    return WorkSizes((lanes * x, y, z), (lanes * local_x, local_y, local_z))


def tile_position(choice: Choice, groups: WorkGroups, number: int) -> tuple[int, int]:
    """The position along m and n of a work-group's tile, from its number in the line."""
    if groups.walk == "hilbert":
        least = 1 if choice.query.k >= _LEAST_HILBERT_K else _NO_CURVE
        return walks.hilbert(number, *groups.shape, groups.m_first, least)
    if groups.walk == "serpentine":
        width, height = choice.entry.group_tile
        return walks.serpentine(number, *groups.shape, groups.resident, width / height)
    return walks.straight(number, *groups.shape, groups.m_first)
