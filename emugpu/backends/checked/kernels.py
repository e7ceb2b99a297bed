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

from emugpu.backends.checked.global_memory import GlobalMemory
from emugpu.backends.checked.local_memory import LocalPanel
from emugpu.backends.checked.split_k import Assignment, panel_count, panels_of
from emugpu.devices.strategy import uses_slm
from emugpu.plans.geometry import ThreadTile, group_shape, place_in_group
from emugpu.plans.launches import Launch, ceil_div, round_up
from emugpu.plans.plan import Plan
from emugpu.plans.reduction_program import Accumulate

# Limits the memory of one load. It cannot change the bits, since loads end between instructions.
_WORDS_PER_LOAD = 1 << 18


class LayerMemory(NamedTuple):
    """The local memory of one layer: the threads of a work-group that sum the same part of k.

    A work-group has several layers only if k is split among its threads.
    """

    a: list[list[LocalPanel]]  # the buffers of each of the group's positions along m
    b: list[list[LocalPanel]]  # and along n
    sums: list[LocalPanel]  # one for each thread, if the group has several layers

    def panels(self) -> list[LocalPanel]:
        return [*itertools.chain(*self.a, *self.b), *self.sums]


@dataclass(frozen=True)
class Thread:
    """Everything that one EU thread knows."""

    number: int  # within its work-group
    place: int  # within its layer
    layer: int
    tiles: tuple[ThreadTile, ...]
    plan: Plan
    launch: Launch
    assignment: Assignment
    depth: int  # of a panel in local memory
    memory: GlobalMemory
    layers: list[LayerMemory]


def kernel(thread: Thread) -> Iterator[str]:
    """Compute and store a thread's tiles: one in a tiled kernel, or several in a reference kernel.

    A thread without outputs still copies its share of the panels, and takes part in the barriers.
    """
    assignment, memory = thread.assignment, thread.memory
    for tile in thread.tiles:
        sums = yield from accumulate(thread, tile)
        if assignment.threads.is_split:
            sums = yield from combine_layers(thread, tile, sums)
        if sums is not None and assignment.groups.is_split:
            memory.add_atomically(assignment, tile, sums)
        elif sums is not None:
            memory.update_c(tile, sums)


def accumulate(thread: Thread, tile: ThreadTile) -> Generator[str, None, np.ndarray | None]:
    """Sum the thread's partition of k for one tile. Returns None if the tile is empty."""
    assignment, memory, has_outputs = thread.assignment, thread.memory, bool(tile.i and tile.j)
    order, uses_local_memory = assignment.order, uses_slm(thread.plan.strategy)
    if not has_outputs and not uses_local_memory:
        return None
    depth = thread.depth
    if not uses_local_memory:
        depth = round_up(ceil_div(_WORDS_PER_LOAD, len(tile.i)), thread.plan.arithmetic.dot.terms)

    stack: list[np.ndarray] = []
    panel_index = 0
    for index in assignment.threads.partitions[thread.layer]:
        chain = order.instructions[index]
        if not isinstance(chain, Accumulate):
            if has_outputs:
                memory.execute(assignment, index, tile, stack)
            continue
        if has_outputs:
            stack.append(memory.start(tile, chain.starts))
        for k_ranges in panels_of(order, chain, depth, thread.launch.start_k):
            yield from multiply_panel(
                thread, tile, k_ranges, panel_index, stack[-1] if stack else None
            )
            panel_index += 1

    # Layers with a longer partition of k still need this one at their barriers.
    panels = max(panel_count(order, span, depth) for span in assignment.threads.partitions)
    for idle_index in range(panel_index, panels if uses_local_memory else 0):
        yield from multiply_panel(thread, tile, [], idle_index, None)
    return stack.pop() if has_outputs else None


def multiply_panel(
    thread: Thread,
    tile: ThreadTile,
    k_ranges: list[range],
    panel_index: int,
    sums: np.ndarray | None,
) -> Iterator[str]:
    """Accumulate one k panel, passing A, B or both through local memory if the strategy says so.

    Threads whose tiles have the same i need the same panel of A. Each copies a slice of its k, and
    after a barrier they all read the whole panel. B is shared likewise along j. With one buffer, a
    second barrier stops the next copy from overwriting it. With more, the copies take turns.
    """
    strategy, memory, me = thread.plan.strategy, thread.memory, thread.number
    count, name = (
        sum(map(len, k_ranges)),
        f"panel {thread.launch.start_k + panel_index * thread.depth}",
    )
    if uses_slm(strategy):
        wg_m, wg_n = group_shape(strategy, thread.launch)
        local_m, local_n = place_in_group(strategy, thread.launch, thread.place)
        local = thread.layers[thread.layer]
        buffer = panel_index % len(local.a[local_m])
        panel_a, panel_b = local.a[local_m][buffer], local.b[local_n][buffer]
        if strategy.slm_a:
            share = _share(count, local_n, wg_n)
            panel_a.write(me, share, memory.load_a(tile.batch, tile.i, _sliced(k_ranges, share)))
        if strategy.slm_b:
            share = _share(count, local_m, wg_m)
            panel_b.write(me, share, memory.load_b(tile.batch, tile.j, _sliced(k_ranges, share)).T)
        yield f"{name} is full"

    if sums is not None:
        if strategy.slm_a:
            a = panel_a.read(me, count, len(tile.i))
        else:
            a = memory.load_a(tile.batch, tile.i, k_ranges)
        if strategy.slm_b:
            b = panel_b.read(me, count, len(tile.j)).T
        else:
            b = memory.load_b(tile.batch, tile.j, k_ranges)
        memory.multiply_add(sums, a, b)
    if uses_slm(strategy) and strategy.slm_buffers < 2:
        yield f"{name} is used up"


def combine_layers(
    thread: Thread, tile: ThreadTile, sums: np.ndarray | None
) -> Generator[str, None, np.ndarray | None]:
    """Reduce a split-K within the work-group. Each layer writes its partial sums to local memory,
    and layer 0 combines them. The other layers return None."""
    panels = [layer.sums[thread.place] for layer in thread.layers]
    if sums is not None:
        panels[thread.layer].write(thread.number, slice(0, len(sums)), sums)
    yield "the layers' sums are stored"
    if sums is None or thread.layer:
        return None
    partials = [panel.read(thread.number, *sums.shape) for panel in panels]
    return thread.memory.combine(thread.assignment, thread.assignment.threads, tile, partials)


def _share(depth: int, position: int, sharers: int) -> slice:
    """The slice of a panel's k that the thread at `position`, of `sharers` threads, copies."""
    each = ceil_div(depth, sharers)
    return slice(min(position * each, depth), min((position + 1) * each, depth))


def _sliced(k_ranges: list[range], share: slice) -> list[range]:
    """Slice the concatenation of some ranges, and return the result as ranges."""
    starts = itertools.accumulate(map(len, k_ranges), initial=0)
    clipped = (
        run[max(share.start - start, 0) : max(share.stop - start, 0)]
        for run, start in zip(k_ranges, starts, strict=False)
    )
    return [run for run in clipped if run]
