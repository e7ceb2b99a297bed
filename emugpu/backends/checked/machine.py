"""The simulated GPU: runs launches in order, work-groups in waves, and threads up to barriers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from emugpu.backends.checked import kernels
from emugpu.backends.checked.global_memory import AccessError, GlobalMemory
from emugpu.backends.checked.kernels import LayerMemory, Thread
from emugpu.backends.checked.local_memory import LocalPanel
from emugpu.backends.checked.split_k import Assignment, assignments_of
from emugpu.backends.cpu.encoding import encode_arithmetic, operand_numbers
from emugpu.backends.cpu.engine.stepper import Stepper
from emugpu.backends.cpu.reduction_program import encode_program
from emugpu.devices.strategy import panel_depth, uses_slm
from emugpu.errors import CheckFailed
from emugpu.plans.counts import Counts
from emugpu.plans.geometry import (
    ThreadTile,
    group_grid,
    group_shape,
    owner_of,
    threads_per_group,
    tiles_of_thread,
)
from emugpu.plans.launches import Launch, Range3, round_up
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Region
from emugpu.plans.reduction_program import program_of
from emugpu.problem.dtypes import DType

ThreadKernel = Callable[[Thread], Iterator[str]]


class _Group(NamedTuple):
    """A work-group: its position in the launch's grid, its part of k, and each thread's tiles."""

    place: Range3
    assignment: Assignment
    tiles: list[tuple[ThreadTile, ...]]


def load(plan: Plan, kernel: ThreadKernel = kernels.kernel) -> Callable[[dict[str, Any]], Counts]:
    """Return a function that runs the plan, writes `arrays["dst"]`, and returns counts of the work.

    That function raises `CheckFailed` at the first fault.
    """
    return partial(_run, plan, kernel)


def _run(plan: Plan, kernel: ThreadKernel, arrays: dict[str, Any]) -> Counts:
    counts = Counts()
    with Stepper(encode_arithmetic(plan), arrays) as stepper:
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


def _waves(plan: Plan, launch: Launch) -> Iterator[list[_Group]]:
    """Group the work-groups into waves, each as large as the GPU's hardware threads allow."""
    wave: list[_Group] = []
    taken = 0
    for group in _groups(plan, launch):
        threads = len(group.tiles) * len(group.assignment.threads.partitions)
        if wave and taken + threads > plan.target.hw_threads:
            yield wave
            wave, taken = [], 0
        wave.append(group)
        taken += threads
    if wave:
        yield wave


def _groups(plan: Plan, launch: Launch) -> Iterator[_Group]:
    """Yield a work-group for each grid position, region of the output and split-K partition."""
    arithmetic, gemm, strategy = plan.arithmetic, plan.gemm, plan.strategy
    regions = arithmetic.reduction.regions(gemm.batch, gemm.n, gemm.m)
    by_region = []
    for region in regions:
        order = program_of(arithmetic, launch.size_k, region)
        program = encode_program(order, arithmetic.dot, operand_numbers(plan.problem))
        by_region.append(assignments_of(order, program))

    across, down, deep = group_grid(launch)
    for z, y, x in itertools.product(range(deep), range(down), range(across)):
        threads = range(threads_per_group(strategy, launch))
        whole = [tuple(tiles_of_thread(gemm, strategy, launch, (x, y, z), me)) for me in threads]
        for region, assignments in zip(regions, by_region, strict=True):
            tiles = whole
            if len(regions) > 1:
                tiles = [tuple(_within(region, tile) for tile in own) for own in whole]
                if not any(tile.i and tile.j for own in tiles for tile in own):
                    continue
            yield from (_Group((x, y, z), assignment, tiles) for assignment in assignments)


def _within(region: Region, tile: ThreadTile) -> ThreadTile:
    """Clip a tile to a region. The result may be empty."""

    def clip(span: range, to: range) -> range:
        return range(max(span.start, to.start), min(span.stop, to.stop))

    rows = region.rows if tile.batch in region.batch else range(0)
    return ThreadTile(tile.batch, clip(tile.i, region.columns), clip(tile.j, rows))


def _run_group(
    plan: Plan,
    launch: Launch,
    group: _Group,
    launch_name: str,
    kernel: ThreadKernel,
    memory: GlobalMemory,
    counts: Counts,
) -> Iterator[None]:
    """Run each thread up to its next barrier, check that all reached the same one, and repeat."""
    assignment, where = group.assignment, f"{launch_name}, group {group.place}"
    where += f", split-K partition {assignment.partition}" if assignment.groups.is_split else ""
    depth = round_up(panel_depth(plan.strategy), plan.arithmetic.dot.terms)
    layers = [_layer(plan, launch, group, depth, counts) for _ in assignment.threads.partitions]
    panels = [panel for layer in layers for panel in layer.panels()]
    running: list[Iterator[str]] = []
    for layer, (place, tiles) in itertools.product(range(len(layers)), enumerate(group.tiles)):
        number = len(running)
        thread = Thread(
            number, place, layer, tiles, plan, launch, assignment, depth, memory, layers
        )
        _count_thread(thread, counts)
        running.append(kernel(thread))
    counts.work_groups += 1

    while True:
        reached = []
        for number, steps in enumerate(running):
            try:
                reached.append(next(steps, None))
            except AccessError as fault:
                raise CheckFailed(f"{where}, thread {number}: {fault}") from None
        _require_same_barrier(where, reached)
        try:
            for panel in panels:
                panel.pass_barrier()
        except AccessError as fault:
            raise CheckFailed(f"{where}, {fault}") from None
        if reached[0] is None:
            return
        counts.barriers += 1
        yield


def _layer(plan: Plan, launch: Launch, group: _Group, depth: int, counts: Counts) -> LayerMemory:
    """Allocate the local memory of one layer of a work-group."""
    strategy, gemm = plan.strategy, plan.gemm

    def panel(name: str, depth: int, width: int, type_: DType) -> LocalPanel:
        return LocalPanel(f"{name} in local memory", depth, width, type_, counts)

    def buffers(matrix: str, count: int, width: int, type_: DType) -> list[list[LocalPanel]]:
        copies = range(max(strategy.slm_buffers, 1))
        return [
            [panel(f"buffer {x} of panel {at} of {matrix}", depth, width, type_) for x in copies]
            for at in range(count)
        ]

    wg_m, wg_n = group_shape(strategy, launch) if uses_slm(strategy) else (0, 0)
    shared = [own[0] for own in group.tiles] if group.assignment.threads.is_split else []
    return LayerMemory(
        buffers("A", wg_m, strategy.unroll_m, gemm.a_type),
        buffers("B", wg_n, strategy.unroll_n, gemm.b_type),
        [panel("a tile's sums", len(tile.j), len(tile.i), DType.F32) for tile in shared],
    )


def _count_thread(thread: Thread, counts: Counts) -> None:
    whole = thread.plan.strategy.unroll_m * thread.plan.strategy.unroll_n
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
    """The error message for an unwritten output, naming the thread that should have written it."""
    text = f"C[{i}, {j}] of batch entry {batch} is never written for the k block at {h}"
    for number, launch in enumerate(plan.launches):
        local_i, local_j = i - launch.start_m, j - launch.start_n
        if launch.start_k == h and 0 <= local_i < launch.size_m and 0 <= local_j < launch.size_n:
            owner = owner_of(plan.strategy, launch, batch, local_i, local_j)
            if owner is None:
                return f"launch {number}: {text}"
            return f"launch {number}, group {owner[0]}, thread {owner[1]} is missing: {text}"
    return f"no launch covers it: {text}"
