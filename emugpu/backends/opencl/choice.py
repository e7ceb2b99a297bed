"""Which of the OpenCL kernels carries out a strategy, and how its lanes share a tile."""

from __future__ import annotations

from typing import Literal

from emugpu.devices.strategy import Strategy, stage_depth
from emugpu.plans.arithmetic import Staging
from emugpu.plans.plan import Plan
from emugpu.problem.attributes import Param
from emugpu.problem.dtypes import DType
from emugpu.problem.tensor import varying_dims

ChainKernel = Literal["reference", "direct", "pipelined", "packed"]


def is_one_plain_chain(plan: Plan) -> bool:
    """Whether the kernels of `kernel_of` can run it: they know no matrix unit, split or group."""
    arithmetic, params = plan.arithmetic, plan.problem.attrs.params()
    types, stagings = (plan.gemm.a_type, plan.gemm.b_type), (arithmetic.weights, arithmetic.src)
    if arithmetic.dot.kind == "matrix" or not arithmetic.reduction.is_one_chain:
        return False
    if any(has_groups(param) for param in params.values()) or min(x.bits for x in types) < 8:
        return False
    if arithmetic.accumulator == DType.F32:
        return all(each == Staging(each.zero_point, each.scale) for each in stagings)
    if arithmetic.start is not None:
        return False
    if arithmetic.accumulator == DType.F16:
        return set(types) == {DType.F16} and set(stagings) == {Staging()}
    points = [params[each.zero_point].desc for each in stagings if each.zero_point]
    return all(type_.is_8bit for type_ in types) and not any(map(varying_dims, points))


def has_groups(param: Param) -> bool:
    return any(param.group(axis) > 1 for axis in range(param.desc.ndim))


def multiplies_bytes(plan: Plan) -> bool:
    """Whether 8-bit terms stay bytes, four to an instruction, and zero points come off the sum.

    A window's padding is 0 after its zero point, which no byte may be able to stand for.
    """
    arithmetic = plan.arithmetic
    padded = plan.problem.window is not None and arithmetic.src.zero_point is not None
    return arithmetic.accumulator == DType.S32 and not padded


def kernel_of(plan: Plan) -> ChainKernel:
    """For one plain chain. `direct` takes any tiled strategy; the faster two ask for more."""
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
