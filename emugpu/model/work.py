"""Gathering all that a plan's time depends on, apart from the device's constants."""

from __future__ import annotations

import math
from typing import NamedTuple

from emugpu.devices.strategy import uses_slm
from emugpu.model.counts import count_launch
from emugpu.model.kinds import launch_kinds
from emugpu.model.occupancy import Occupancy, occupancy_of
from emugpu.model.profile import KernelProfile, LoopIteration
from emugpu.model.traffic import Footprint, Traffic, footprint_of, traffic_of
from emugpu.plans.counts import Counts
from emugpu.plans.launches import Launch, ceil_div, round_up
from emugpu.plans.plan import Plan
from emugpu.problem.gemm_desc import is_transposed

# Roughly the instructions of an epilogue step for one output. Any other step takes two.
_STEP_INSTRUCTIONS = {
    **dict.fromkeys(("div", "sqrt", "hardsigmoid", "hardswish"), 8),
    **dict.fromkeys(("exp", "log", "elu", "logistic", "swish", "tanh", "gelu_tanh"), 25),
    **dict.fromkeys(("gelu_erf", "soft_relu", "logsigmoid", "mish", "pow"), 40),
    "dropout": 80,
}
# With a step this long, the OpenCL kernels loop over the outputs, and wait for each result in turn.
_LONG_STEP, _ROLLED_SLOWDOWN = 25, 4


class LaunchWork(NamedTuple):
    """The work of one launch."""

    launch: Launch
    kernel: KernelProfile
    occupancy: Occupancy
    traffic: Traffic
    counts: Counts
    busy_threads: float  # per group
    iteration: LoopIteration  # averaged over whole and partial tiles
    iterations: float  # per thread, like the fields below
    stores: float
    step_loads: float
    step_instructions: float


class CallWork(NamedTuple):
    """The work of all of a plan's launches."""

    plan: Plan  # as it is launched
    kinds: list[tuple[LaunchWork, int]]  # each kind of launch, and how many there are
    footprint: Footprint
    launches: int  # not counting a launch that packs
    correction: float = 1.0  # a factor on every time


def call_work(plan: Plan, launched: Plan, kernel: KernelProfile, cold: bool) -> CallWork:
    """`launched` is the plan with its geometry on the GPU. With `cold`, no weights are cached."""
    arithmetic, footprint = plan.arithmetic, footprint_of(plan, kernel, cold)
    kinds = [(work_of(launched, each, kernel, footprint), n) for each, n in launch_kinds(launched)]
    count = sum(times for _, times in kinds)
    if count and footprint.packed and (arithmetic.src.zero_point or arithmetic.weights.zero_point):
        count += 1  # a launch clears the row sums that zero points need
    return CallWork(launched, kinds, footprint, count and count + kernel.has_second_pass)


def work_of(plan: Plan, launch: Launch, kernel: KernelProfile, footprint: Footprint) -> LaunchWork:
    strategy, gemm, counts = plan.strategy, plan.gemm, count_launch(plan, launch)
    group_threads = counts.threads // counts.work_groups * kernel.split_k_threads
    occupancy = occupancy_of(
        plan.target, kernel, counts.work_groups * kernel.split_k_groups, group_threads
    )
    if kernel.is_stream_k:
        in_flight = occupancy.subslices * occupancy.resident
        occupancy = occupancy._replace(groups=round_up(occupancy.groups, in_flight))
    shares = occupancy.groups / counts.work_groups
    # Threads without outputs leave at once, unless their group needs them at its barriers.
    busy = counts.threads - (0 if uses_slm(strategy) else counts.idle_threads)
    outputs = strategy.unroll_m * strategy.unroll_n  # per lane
    if strategy.kind == "rows":
        passes = launch.size_m
    elif strategy.kind == "strided":
        tiles = ceil_div(launch.size_m, strategy.unroll_m) * gemm.batch
        passes = ceil_div(tiles * ceil_div(launch.size_n, strategy.unroll_n), launch.grid.gws[0])
        outputs *= passes
    else:
        passes, outputs = 1, ceil_div(outputs, strategy.subgroup_size)

    iterations, left_over = divmod(
        math.ceil(launch.size_k / shares / kernel.split_k_threads), kernel.depth
    )
    tail = (left_over > 0) if kernel.tail_step is None else left_over * kernel.tail_step
    partial = min(1.0, counts.partial_tiles / busy)
    mixed = (x + partial * (y - x) for x, y in zip(kernel.whole, kernel.edge, strict=True))
    stores_in_fours = kernel.run % 4 == gemm.m % 4 == 0 and not is_transposed(plan.problem.dst)
    width = 4 if stores_in_fours else 1
    steps = plan.arithmetic.steps_of_block(launch.start_k == 0, launch.last_k_block)
    operands = [plan.arithmetic.start, *(step.operand for step in steps)]
    lengths = [_STEP_INSTRUCTIONS.get(step.function, 2) for step in steps]
    rolled = kernel.loops_over_epilogue and max(lengths, default=0) >= _LONG_STEP
    # Split-K partial sums go through memory as f32: each is written, and read again.
    partial_sums = (shares > 1) * 2 * shares * 32 / gemm.c_type.bits
    return LaunchWork(
        launch,
        kernel,
        occupancy,
        traffic_of(plan, launch, kernel, occupancy, footprint, kernel.run // width + partial_sums),
        counts,
        busy / counts.work_groups * kernel.split_k_threads,
        LoopIteration(*mixed),
        passes * (iterations + tail),
        stores=outputs / width,
        step_loads=sum(outputs / (width if name == "dst" else 1) for name in operands if name),
        step_instructions=outputs * sum(lengths) * (_ROLLED_SLOWDOWN if rolled else 1),
    )
