"""All that the time of a launch depends on, apart from the device's constants."""

from __future__ import annotations

import math
from typing import NamedTuple

from emugpu.devices.strategy import uses_slm
from emugpu.model.counts import count_launch
from emugpu.model.kernel import Kernel, Stage, kernel_of
from emugpu.model.kinds import launch_kinds
from emugpu.model.placement import Placement, place
from emugpu.model.traffic import Traffic, traffic_of
from emugpu.planning.launches import Launch, ceil_div
from emugpu.planning.plan import Plan

# Roughly the instructions of an epilogue step for one output. Any other step takes two.
_STEP_INSTRUCTIONS = {
    **dict.fromkeys(("div", "sqrt", "hardsigmoid", "hardswish"), 8),
    **dict.fromkeys(("exp", "log", "elu", "logistic", "swish", "tanh", "gelu_tanh"), 25),
    **dict.fromkeys(("gelu_erf", "soft_relu", "logsigmoid", "mish", "pow"), 40),
    "dropout": 80,
}


class Work(NamedTuple):
    launch: Launch
    kernel: Kernel
    placement: Placement
    traffic: Traffic
    multiply_adds: int
    busy_threads: float  # per group
    stage: Stage  # averaged over whole and partial tiles
    stages: float  # per thread
    outputs: float  # per lane
    step_instructions: int  # per output


def work_of_plan(plan: Plan) -> list[tuple[Work, int]]:
    """Each kind of launch, and how many there are."""
    return [(work_of(plan, launch), times) for launch, times in launch_kinds(plan)]


def work_of(plan: Plan, launch: Launch) -> Work:
    strategy, kernel, counts = plan.strategy, kernel_of(plan), count_launch(plan, launch)
    placement = place(plan.target, kernel, counts.work_groups, counts.threads // counts.work_groups)
    # Threads without outputs leave at once, unless their group needs them at its barriers.
    busy = counts.threads - (0 if uses_slm(strategy) else counts.idle_threads)
    outputs = strategy.unroll_m * strategy.unroll_n
    if strategy.loop_order == "rows":
        passes = launch.size_m
    elif strategy.loop_order == "strided":
        tiles = ceil_div(launch.size_m, strategy.unroll_m) * plan.gemm.batch
        passes = ceil_div(tiles * ceil_div(launch.size_n, strategy.unroll_n), launch.gws[0])
        outputs *= passes
    else:
        passes, outputs = 1, ceil_div(outputs, strategy.subgroup_size)

    stages, left_over = divmod(launch.size_k, kernel.depth)
    tail = (
        math.ceil(left_over / kernel.depth)
        if kernel.tail_step is None
        else left_over * kernel.tail_step
    )
    partial = min(1.0, counts.partial_tiles / busy)
    mixed = (x + partial * (y - x) for x, y in zip(kernel.whole, kernel.edge, strict=True))
    steps = plan.arithmetic.steps_of_block(launch.start_k == 0, launch.last_k_block)
    return Work(
        launch,
        kernel,
        placement,
        traffic_of(plan, launch, placement),
        counts.multiply_adds,
        busy / counts.work_groups,
        Stage(*mixed),
        passes * (stages + tail),
        outputs,
        sum(_STEP_INSTRUCTIONS.get(step.op, 2) for step in steps),
    )
