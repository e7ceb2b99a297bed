"""A GPU that takes launches in order, work-groups in waves, and threads from barrier to barrier."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from emugpu.backends.checked import kernels
from emugpu.backends.checked.kernels import Thread
from emugpu.backends.checked.memory import Fault, GlobalMemory, LocalPanel
from emugpu.backends.cpu._emugpu_engine import Stepper
from emugpu.backends.cpu.program import engine_for
from emugpu.devices.strategy import stage_depth, uses_slm
from emugpu.errors import CheckFailed
from emugpu.plans.counts import Counts
from emugpu.plans.geometry import (
    group_grid,
    group_shape,
    groups_per_wave,
    owner_of,
    threads_per_group,
    tiles_of_thread,
)
from emugpu.plans.launches import Launch, Range3
from emugpu.plans.plan import Plan

Kernel = Callable[[Thread], Iterator[str]]


def run_checked(plan: Plan, arrays: dict[str, Any], kernel: Kernel = kernels.kernel) -> Counts:
    """Write the result into arrays["dst"], or raise `CheckFailed` at the first fault."""
    counts = Counts()
    with Stepper(engine_for(plan), arrays) as stepper:
        memory = GlobalMemory(plan, stepper, counts)
        for number, launch in enumerate(plan.launches):
            counts.launches += 1
            memory.begin(launch)
            for wave in _waves(plan, launch):
                counts.waves += 1
                resident = [
                    _run_group(plan, launch, group, f"launch {number}", kernel, memory, counts)
                    for group in wave
                ]
                # The groups of a wave take turns, as they share the GPU.
                for _ in itertools.zip_longest(*resident):
                    pass
    if unfinished := memory.first_unfinished():
        raise CheckFailed(_never_written(plan, *unfinished))
    return counts


def _waves(plan: Plan, launch: Launch) -> Iterator[list[Range3]]:
    """As many work-groups at a time as the hardware has threads for."""
    size = groups_per_wave(plan.target.hw_threads, plan.strategy, launch)
    across, down, deep = group_grid(launch)
    groups = ((x, y, z) for z in range(deep) for y in range(down) for x in range(across))
    while wave := list(itertools.islice(groups, size)):
        yield wave


def _run_group(
    plan: Plan,
    launch: Launch,
    group: Range3,
    launch_name: str,
    kernel: Kernel,
    memory: GlobalMemory,
    counts: Counts,
) -> Iterator[None]:
    """Run each thread up to its next barrier, see that all met at the same one, and repeat."""
    where = f"{launch_name}, group {group}"
    local_a, local_b = _local_memory(plan, launch, counts)
    running = []
    for number in range(threads_per_group(plan.strategy, launch)):
        tiles = tuple(tiles_of_thread(plan.gemm, plan.strategy, launch, group, number))
        thread = Thread(number, tiles, plan.strategy, launch, memory, local_a, local_b)
        _count_thread(thread, counts)
        running.append(kernel(thread))
    counts.work_groups += 1

    while True:
        reached = []
        for number, steps in enumerate(running):
            try:
                reached.append(next(steps, None))
            except Fault as fault:
                raise CheckFailed(f"{where}, thread {number}: {fault}") from None
        _require_same_barrier(where, reached)
        try:
            for panel in local_a + local_b:
                panel.pass_barrier()
        except Fault as fault:
            raise CheckFailed(f"{where}, {fault}") from None
        if reached[0] is None:
            return
        counts.barriers += 1
        yield


def _local_memory(
    plan: Plan, launch: Launch, counts: Counts
) -> tuple[list[LocalPanel], list[LocalPanel]]:
    strategy, gemm = plan.strategy, plan.gemm
    if not uses_slm(strategy):
        return [], []

    def panels(matrix: str, count: int, width: int, itemsize: int) -> list[LocalPanel]:
        names = (f"panel {index} of {matrix} in local memory" for index in range(count))
        return [LocalPanel(name, stage_depth(strategy), width, itemsize, counts) for name in names]

    wg_m, wg_n = group_shape(strategy, launch)
    return (
        panels("A", wg_m, strategy.unroll_m, gemm.a_type.itemsize),
        panels("B", wg_n, strategy.unroll_n, gemm.b_type.itemsize),
    )


def _count_thread(thread: Thread, counts: Counts) -> None:
    whole = thread.strategy.unroll_m * thread.strategy.unroll_n
    outputs = [len(tile.i) * len(tile.j) for tile in thread.tiles]
    counts.threads += 1
    counts.idle_threads += not any(outputs)
    counts.partial_tiles += sum(0 < size < whole for size in outputs)


def _require_same_barrier(where: str, reached: list[str | None]) -> None:
    usual = max((name for name in reached if name), key=reached.count, default=None)
    for number, barrier in enumerate(reached):
        if barrier != usual:
            instead = "has exited" if barrier is None else f"waits at '{barrier}'"
            raise CheckFailed(
                f"{where}, thread {number}: it misses the barrier '{usual}', "
                f"where thread {reached.index(usual)} waits; it {instead}"
            )


def _never_written(plan: Plan, batch: int, i: int, j: int, h: int) -> str:
    text = f"C[{i}, {j}] of batch entry {batch} is never written for the k block at {h}"
    for number, launch in enumerate(plan.launches):
        local_i, local_j = i - launch.start_m, j - launch.start_n
        if launch.start_k == h and 0 <= local_i < launch.size_m and 0 <= local_j < launch.size_n:
            owner = owner_of(plan.strategy, launch, batch, local_i, local_j)
            if owner is None:
                return f"launch {number}: {text}"
            return f"launch {number}, group {owner[0]}, thread {owner[1]} is missing: {text}"
    return f"no launch covers it: {text}"
