"""Choosing the OpenCL kernel that carries out a plan's arithmetic and tiles."""

from __future__ import annotations

from dataclasses import replace

from emugpu.devices.dialect import Dialect
from emugpu.devices.strategy import panel_depth
from emugpu.planning.opencl.tensor_cores import (
    ACCEPTS,
    ranked_tensor_tiles,
    sums_in_turn,
    tensor_reduction,
)
from emugpu.plans.arithmetic import Staging
from emugpu.plans.dot import matrix_dot
from emugpu.plans.opencl_kernel import KernelName, OpenClKernel, lanes_along_m
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType
from emugpu.problem.tensor import varying_dims


def with_kernel(plan: Plan, dialect: Dialect) -> Plan:
    """The plan with its tiles unchanged, and its kernel for a device with this dialect."""
    return replace(plan, kernel=choose_kernel(plan, dialect))


def choose_kernel(plan: Plan, dialect: Dialect) -> OpenClKernel:
    """`ordered` runs any arithmetic. The others are faster, and each takes only some."""
    if _suits_dpas(plan, dialect):
        return OpenClKernel("ordered", uses_dpas=True)
    if is_plain_sequential(plan):
        return OpenClKernel(sequential_kernel(plan))
    if (reduction := tensor_reduction(plan, dialect.unit)) is None:
        return OpenClKernel("ordered")
    streamed, ordered = OpenClKernel("streamed", reduction=reduction), OpenClKernel("ordered")
    if not ACCEPTS["wgmma"](plan, plan.strategy, reduction):
        return streamed if ACCEPTS["streamed"](plan, plan.strategy, reduction) else ordered
    others = ranked_tensor_tiles(plan, reduction, dialect.compute_units, ("streamed",))
    fallback = (others[0], streamed) if others else (plan.strategy, ordered)
    in_turn = sums_in_turn(plan, plan.strategy, reduction, dialect.compute_units)
    return OpenClKernel("wgmma", reduction=reduction._replace(in_turn=in_turn), fallback=fallback)


def is_plain_sequential(plan: Plan) -> bool:
    """Whether the plan is an FMA or integer loop along k, with no split-K and no grouped scales."""
    arithmetic, params = plan.arithmetic, plan.problem.attrs.params()
    types, stagings = (plan.gemm.a_type, plan.gemm.b_type), (arithmetic.weights, arithmetic.src)
    if arithmetic.dot.kind == "matrix" or not arithmetic.reduction.is_sequential:
        return False
    if any(param.has_groups for param in params.values()) or min(x.bits for x in types) < 8:
        return False
    if arithmetic.accumulator == DType.F32:
        return all(each == Staging(each.zero_point, each.scale) for each in stagings)
    if arithmetic.start is not None:
        return False
    if arithmetic.accumulator == DType.F16:
        return set(types) == {DType.F16} and set(stagings) == {Staging()}
    points = [params[each.zero_point].desc for each in stagings if each.zero_point]
    return all(type_.is_8bit for type_ in types) and not any(map(varying_dims, points))


def sequential_kernel(plan: Plan) -> KernelName:
    """The kernel for a plain sequential plan. `direct` takes any tiles; faster ones need more."""
    strategy = plan.strategy
    if strategy.kind != "tiled":
        return "reference"
    depth = panel_depth(strategy)
    sizes = (strategy.unroll_m, strategy.unroll_n, strategy.wg_m, strategy.wg_n, depth)
    powers_of_two = all(size.bit_count() == 1 for size in (*sizes, strategy.subgroup_size))
    if not (strategy.slm_a and strategy.slm_b and strategy.slm_buffers >= 2 and powers_of_two):
        return "direct"
    if plan.arithmetic.accumulator == DType.S32 and plan.problem.window is None:
        whole_instructions = min(strategy.unroll_m, strategy.unroll_n) >= 16 and depth >= 32
        return "packed" if whole_instructions and strategy.subgroup_size == 32 else "direct"
    divides = lanes_along_m(strategy, plan.arithmetic.accumulator) is not None
    return "pipelined" if divides and strategy.slm_buffers == 2 and depth >= 4 else "direct"


def _suits_dpas(plan: Plan, dialect: Dialect) -> bool:
    """Whether the GPU's DPAS is the plan's instruction, and a thread has whole sub-groups."""
    dpas, arithmetic, strategy = dialect.dpas, plan.arithmetic, plan.strategy
    if dpas is None or strategy.kind != "tiled" or strategy.subgroup_size % dpas.lanes:
        return False
    dot = arithmetic.dot
    if dot.kind == "integer":
        # A value minus its zero point may not fit in a byte.
        exact = arithmetic.src.zero_point is None and arithmetic.weights.zero_point is None
        return exact and plan.gemm.a_type.is_8bit and plan.gemm.b_type.is_8bit
    if dot.factors is None or (dot.factors[0] == "tf32" and not dpas.has_tf32):
        return False
    return dot == matrix_dot(dpas.unit, *dot.factors, dot.accumulator)
