"""Stream-K: the last tiles of a result are split along k, so that every core has equal work."""

from __future__ import annotations

from typing import NamedTuple

from emugpu.planning.onednn3.choice import Choice
from emugpu.planning.onednn3.cost import grid_of
from emugpu.plans.launches import ceil_div, round_up


class StreamK(NamedTuple):
    """The last `tiles` of the `groups_m` by `groups_n` tiles are split every `k0` elements of k."""

    groups_m: int
    groups_n: int
    tiles: int
    k0: int
    slabs: int
    walks_m_first: bool
    walk_is_known: bool


def stream_k_of(choice: Choice) -> StreamK:
    entry, query, align = choice.entry, choice.query, choice.k_align
    grid = grid_of(entry, query)
    groups_m, groups_n = grid.groups_m, grid.groups_n
    if entry.c_interleave and query.m % 16:
        width = entry.unroll_m * entry.wg_m
        groups_m += ceil_div(width + 64 // query.dst_bytes - 1, width)
    cores = max(query.gpu.eus // query.gpu.eus_per_core, 1)
    group_threads = grid.wg_m * grid.wg_n * entry.wg_expand * choice.estimate.wg_k
    resident = max(grid.capacity // cores // group_threads, 1) * cores
    tiles = groups_m * groups_n % resident
    if tiles and groups_m * groups_n > resident:
        tiles += resident

    walk = _walk(entry.walk, groups_m, groups_n, grid.capacity // (entry.wg_m * entry.wg_n))
    order = walk.startswith("m"), "curve" not in walk and not entry.c_interleave
    if not tiles:
        return StreamK(groups_m, groups_n, 0, query.k, 0, *order)
    pad = round_up(32, align)
    while True:
        padded = round_up(query.k + pad, align)
        k0 = round_up(ceil_div(padded * tiles, resident), align)
        if pad <= 2 * k0:
            break
        pad = 2 * k0
    slabs = max(0, (ceil_div(padded * tiles, k0) + tiles // 2) // tiles - 1)
    return StreamK(groups_m, groups_n, tiles, k0, min(slabs, (padded - 1) // k0), *order)


def split_points(stream: StreamK, tile: int, k: int, align: int) -> tuple[tuple[int, ...], bool]:
    """The k indices at which a tile is split, and whether its first partial sum is stored first."""
    k0 = stream.k0
    pad = min(2 * k0, round_up(32, align))
    span = round_up(k - stream.slabs * k0, align) + pad
    first = (stream.tiles - tile) * span % k0 or k0
    marks = [*range(first, span, k0), *(span + slab * k0 for slab in range(stream.slabs))]
    return tuple(mark - pad for mark in marks if 0 < mark - pad < k), pad not in marks


def tile_position(stream: StreamK, tile: int) -> tuple[int, int]:
    """The position along m and n of the `tile`-th of the tiles that are split."""
    number = stream.groups_m * stream.groups_n - stream.tiles + tile
    if stream.walks_m_first:
        return number % stream.groups_m, number // stream.groups_m
    return divmod(number, stream.groups_n)


def _walk(preferred: str, groups_m: int, groups_n: int, resident: int) -> str:
    short_m, short_n = groups_m**2 <= 2 * resident, groups_n**2 <= 2 * resident
    if groups_m * groups_n <= resident or (short_m and short_n):
        return preferred[0]
    return "m" if short_m else "n" if short_n else preferred
