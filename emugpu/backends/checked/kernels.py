"""What one EU thread does, in oneDNN's column-major terms: C[i, j] = sum of A[i, h] B[h, j].

A kernel is a generator. It runs until it reaches a barrier, yields the barrier's name, and is
resumed once every thread of its work-group has arrived.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emugpu.backends.checked.local import LocalPanel
from emugpu.backends.checked.memory import GlobalMemory
from emugpu.backends.checked.shares import Assignment, panel_count, panels_of
from emugpu.devices.strategy import uses_slm
from emugpu.plans.geometry import Tile, group_shape, place_in_group
from emugpu.plans.launches import Launch, ceil_div, round_up
from emugpu.plans.order import Chain
from emugpu.plans.plan import Plan

# A chain may pause after any instruction, so this only bounds the memory that one load takes.
_WORDS_PER_LOAD = 1 << 18


class LayerMemory(NamedTuple):
    """The local memory of those threads of a work-group that sum the same terms."""

    a: list[list[LocalPanel]]  # the buffers of each of the group's positions along m
    b: list[list[LocalPanel]]  # and along n
    sums: list[LocalPanel]  # one for each thread, if the group has several layers

    def panels(self) -> list[LocalPanel]:
        return [*itertools.chain(*self.a, *self.b), *self.sums]


@dataclass(frozen=True)
class Thread:
    number: int  # within its work-group
    place: int  # within its layer
    layer: int
    tiles: tuple[Tile, ...]
    plan: Plan
    launch: Launch
    work: Assignment
    depth: int  # of a panel in local memory
    memory: GlobalMemory
    layers: list[LayerMemory]


def kernel(thread: Thread) -> Iterator[str]:
    """A tiled kernel's thread has one tile, and a reference kernel's has those of its work-items.

    A thread that has no outputs still copies its share of the panels, and meets the barriers.
    """
    work, memory = thread.work, thread.memory
    for tile in thread.tiles:
        sums = yield from own_sums(thread, tile)
        if work.threads.is_shared:
            sums = yield from sums_of_layers(thread, tile, sums)
        if sums is not None and work.groups.is_shared:
            memory.add_atomically(work, tile, sums)
        elif sums is not None:
            memory.update_c(tile, sums)


def own_sums(thread: Thread, tile: Tile) -> Generator[str, None, np.ndarray | None]:
    """Follow the thread's part of the order. The result is None if it has no outputs."""
    work, memory, has_outputs = thread.work, thread.memory, bool(tile.i and tile.j)
    order, is_staged = work.order, uses_slm(thread.plan.strategy)
    if not has_outputs and not is_staged:
        return None
    depth = thread.depth
    if not is_staged:
        depth = round_up(ceil_div(_WORDS_PER_LOAD, len(tile.i)), thread.plan.arithmetic.dot.terms)

    stack: list[np.ndarray] = []
    turn = 0
    for index in work.threads.parts[thread.layer]:
        chain = order.instructions[index]
        if not isinstance(chain, Chain):
            if has_outputs:
                memory.follow(work, index, tile, stack)
            continue
        if has_outputs:
            stack.append(memory.start(tile, chain.starts))
        for terms in panels_of(order, chain, depth, thread.launch.start_k):
            yield from multiply_panel(thread, tile, terms, turn, stack[-1] if stack else None)
            turn += 1

    # Layers with more terms need this one at their barriers.
    turns = max(panel_count(order, span, depth) for span in work.threads.parts) * is_staged
    for idle_turn in range(turn, turns):
        yield from multiply_panel(thread, tile, [], idle_turn, None)
    return stack.pop() if has_outputs else None


def multiply_panel(
    thread: Thread, tile: Tile, terms: list[range], turn: int, sums: np.ndarray | None
) -> Iterator[str]:
    """Add some terms to the sums, with A, B or both shared through local memory if planned.

    The threads whose tiles have the same i need the same panel of A. Each copies its share of
    the panel's k, and after a barrier all read the whole. B is the mirror image. With one buffer
    a second barrier keeps the next copy out; with more, the next copy goes elsewhere.
    """
    strategy, memory, me = thread.plan.strategy, thread.memory, thread.number
    count, name = sum(map(len, terms)), f"panel {thread.launch.start_k + turn * thread.depth}"
    if uses_slm(strategy):
        wg_m, wg_n = group_shape(strategy, thread.launch)
        local_m, local_n = place_in_group(strategy, thread.launch, thread.place)
        local = thread.layers[thread.layer]
        buffer = turn % len(local.a[local_m])
        panel_a, panel_b = local.a[local_m][buffer], local.b[local_n][buffer]
        if strategy.slm_a:
            share = _share(count, local_n, wg_n)
            panel_a.write(me, share, memory.load_a(tile.batch, tile.i, _sliced(terms, share)))
        if strategy.slm_b:
            share = _share(count, local_m, wg_m)
            panel_b.write(me, share, memory.load_b(tile.batch, tile.j, _sliced(terms, share)).T)
        yield f"{name} is full"

    if sums is not None:
        if strategy.slm_a:
            a = panel_a.read(me, count, len(tile.i))
        else:
            a = memory.load_a(tile.batch, tile.i, terms)
        if strategy.slm_b:
            b = panel_b.read(me, count, len(tile.j)).T
        else:
            b = memory.load_b(tile.batch, tile.j, terms)
        memory.multiply_add(sums, a, b)
    if uses_slm(strategy) and strategy.slm_buffers < 2:
        yield f"{name} is used up"


def sums_of_layers(
    thread: Thread, tile: Tile, sums: np.ndarray | None
) -> Generator[str, None, np.ndarray | None]:
    """Threads with the same tile leave their sums in local memory. The first adds them up."""
    panels = [layer.sums[thread.place] for layer in thread.layers]
    if sums is not None:
        panels[thread.layer].write(thread.number, slice(0, len(sums)), sums)
    yield "the layers' sums are stored"
    if sums is None or thread.layer:
        return None
    parts = [panel.read(thread.number, *sums.shape) for panel in panels]
    return thread.memory.gather(thread.work, thread.work.threads, tile, parts)


def _share(depth: int, position: int, sharers: int) -> slice:
    each = ceil_div(depth, sharers)
    return slice(min(position * each, depth), min((position + 1) * each, depth))


def _sliced(terms: list[range], share: slice) -> list[range]:
    starts = itertools.accumulate(map(len, terms), initial=0)
    cut = (
        run[max(share.start - start, 0) : max(share.stop - start, 0)]
        for run, start in zip(terms, starts, strict=False)
    )
    return [run for run in cut if run]
