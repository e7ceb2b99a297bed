"""What one EU thread does, in oneDNN's column-major terms: C[i, j] = sum of A[i, h] B[h, j].

A kernel is a generator. It runs until it reaches a barrier, yields the barrier's name, and is
resumed once every thread of its work-group has arrived.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from emugpu.backends.checked.memory import GlobalMemory, LocalPanel
from emugpu.devices.strategy import Strategy, stage_depth, uses_slm
from emugpu.plans.geometry import Tile, group_shape, place_in_group
from emugpu.plans.launches import Launch, ceil_div

# A chain may pause anywhere, so this only bounds the memory that one load takes.
_WORDS_PER_LOAD = 1 << 18


@dataclass(frozen=True)
class Thread:
    number: int  # within its work-group
    tiles: tuple[Tile, ...]
    strategy: Strategy
    launch: Launch
    memory: GlobalMemory
    local_a: list[LocalPanel]  # one for each of the group's positions along m
    local_b: list[LocalPanel]  # and along n


def kernel(thread: Thread) -> Iterator[str]:
    return staged_kernel(thread) if uses_slm(thread.strategy) else direct_kernel(thread)


def direct_kernel(thread: Thread) -> Iterator[str]:
    """Read A and B from global memory. There is no barrier, so an idle thread just leaves.

    The nocopy kernel has one tile. A thread of a reference kernel has its work-items' tiles.
    """
    memory = thread.memory
    for tile in thread.tiles:
        if not tile.i or not tile.j:
            continue
        sums = memory.start(tile)
        for h in _pieces_of_k(thread.launch, ceil_div(_WORDS_PER_LOAD, len(tile.i))):
            a, b = memory.load_a(tile.batch, tile.i, h), memory.load_b(tile.batch, tile.j, h)
            memory.multiply_add(sums, a, b)
        memory.update_c(tile, sums)
    yield from ()


def staged_kernel(thread: Thread) -> Iterator[str]:
    """Share A, B or both through local memory, a panel at a time.

    The threads whose tiles have the same i need the same panel of A. Each copies its share of
    the panel's k, and after a barrier all read the whole. B is the mirror image. A thread that
    has no outputs still copies, and still meets the barriers.
    """
    strategy, memory, me = thread.strategy, thread.memory, thread.number
    (tile,) = thread.tiles
    has_outputs = bool(tile.i and tile.j)
    wg_m, wg_n = group_shape(strategy, thread.launch)
    local_m, local_n = place_in_group(strategy, thread.launch, me)
    panel_a, panel_b = thread.local_a[local_m], thread.local_b[local_n]

    sums = memory.start(tile)
    for h in _pieces_of_k(thread.launch, stage_depth(strategy)):
        if strategy.slm_a:
            share = _share(len(h), local_n, wg_n)
            panel_a.write(me, share, memory.load_a(tile.batch, tile.i, h[share]))
        if strategy.slm_b:
            share = _share(len(h), local_m, wg_m)
            panel_b.write(me, share, memory.load_b(tile.batch, tile.j, h[share]).T)
        yield f"panel {h.start} is full"

        if has_outputs:
            if strategy.slm_a:
                a = panel_a.read(me, len(h), len(tile.i))
            else:
                a = memory.load_a(tile.batch, tile.i, h)
            if strategy.slm_b:
                b = panel_b.read(me, len(h), len(tile.j)).T
            else:
                b = memory.load_b(tile.batch, tile.j, h)
            memory.multiply_add(sums, a, b)
        yield f"panel {h.start} is used up"

    if has_outputs:
        memory.update_c(tile, sums)


def _pieces_of_k(launch: Launch, depth: int) -> Iterator[range]:
    block = range(launch.start_k, launch.start_k + launch.size_k)
    return (block[first : first + depth] for first in range(0, len(block), depth))


def _share(depth: int, position: int, sharers: int) -> slice:
    each = ceil_div(depth, sharers)
    return slice(min(position * each, depth), min((position + 1) * each, depth))
