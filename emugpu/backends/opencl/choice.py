"""Which of the OpenCL kernels carries out a strategy, and how its lanes share a tile."""

from __future__ import annotations

from typing import Literal

from emugpu.devices.strategy import Strategy, stage_depth
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType

Kernel = Literal["reference", "direct", "pipelined", "packed"]


def multiplies_bytes(plan: Plan) -> bool:
    """Whether 8-bit terms stay bytes, four to an instruction, and zero points come off the sum.

    A window's padding is 0 after its zero point, which no byte may be able to stand for.
    """
    arithmetic = plan.arithmetic
    padded = plan.problem.window is not None and arithmetic.src.zero_point is not None
    return arithmetic.accumulator == DType.S32 and not padded


def kernel_of(plan: Plan) -> Kernel:
    """`direct` takes any tiled strategy; the two faster kernels ask for more."""
    strategy = plan.strategy
    if strategy.kind != "tiled":
        return "reference"
    depth = stage_depth(strategy)
    sizes = (strategy.unroll_m, strategy.unroll_n, strategy.wg_m, strategy.wg_n, depth)
    regular = all(size.bit_count() == 1 for size in (*sizes, strategy.subgroup_size))
    if not (strategy.slm_a and strategy.slm_b and strategy.slm_buffers >= 2 and regular):
        return "direct"
    if plan.arithmetic.accumulator == DType.S32 and plan.problem.window is None:
        whole_instructions = min(strategy.unroll_m, strategy.unroll_n) >= 16 and depth >= 32
        return "packed" if whole_instructions and strategy.subgroup_size == 32 else "direct"
    shares = lanes_along_m(strategy, plan.arithmetic.accumulator) is not None
    return "pipelined" if shares and strategy.slm_buffers == 2 and depth >= 4 else "direct"


def lanes_along_m(strategy: Strategy, accumulator: DType) -> int | None:
    """The pipelined kernel's grid of lanes: that which gives each the fewest terms to read."""
    lanes, least = strategy.subgroup_size, 4 // accumulator.itemsize
    if min(strategy.unroll_m, strategy.unroll_n) < 4:
        return None
    reads = {}
    for along_m in (lanes >> shift for shift in range(lanes.bit_length())):
        item = strategy.unroll_m // along_m, strategy.unroll_n * along_m // lanes
        if min(item) >= least:
            # Of two equal grids, the one with longer runs along m stores dst in wider pieces.
            reads[along_m] = (sum(item), -min(item[0], 4))
    return min(reads, key=reads.__getitem__, default=None)
