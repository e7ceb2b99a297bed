"""Stream-K: the last tiles of a result are split along k, so that every core has equal work."""

from __future__ import annotations

import math
from typing import NamedTuple

from emugpu.planning.onednn3.choice import Choice
from emugpu.planning.onednn3.work_groups import WorkGroups
from emugpu.plans.launches import ceil_div, round_up


class StreamK(NamedTuple):
    """After `whole` tiles, `tiles` more are split into `pieces` of `k0` elements of k."""

    groups: WorkGroups
    whole: int
    tiles: int
    pieces: int
    k0: int
    slabs: int


def stream_k_of(choice: Choice, groups: WorkGroups) -> StreamK:
    k, align, resident = choice.query.k, choice.k_align, groups.resident
    count = math.prod(groups.shape)
    tiles = count % resident
    if not tiles:
        return StreamK(groups, count, 0, 0, k, 0)
    tiles += resident * (count > resident)
    pad = round_up(32, align)
    while True:
        padded = round_up(k + pad, align)
        k0 = round_up(ceil_div(padded * tiles, resident), align)
        if pad <= 2 * k0:
            break
        pad = 2 * k0
    pieces = ceil_div(padded * tiles, k0)
    slabs = min(max(0, (pieces + tiles // 2) // tiles - 1), (padded - 1) // k0)
    return StreamK(groups, count - tiles, tiles, pieces, k0, slabs)


def split_points(stream: StreamK, tile: int, k: int, align: int) -> tuple[tuple[int, ...], bool]:
    """The k indices at which a tile is split, and whether its first partial sum is stored first."""
    k0 = stream.k0
    pad = min(2 * k0, round_up(32, align))
    span = round_up(k - stream.slabs * k0, align) + pad
    first = (stream.tiles - tile) * span % k0 or k0
    marks = [*range(first, span, k0), *(span + slab * k0 for slab in range(stream.slabs))]
    return tuple(mark - pad for mark in marks if 0 < mark - pad < k), pad not in marks
