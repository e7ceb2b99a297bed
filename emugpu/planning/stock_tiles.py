"""The strategies in a device's tables that can carry out a given plan."""

from __future__ import annotations

from emugpu.devices.catalogue import kernel_key, stock_kernels_for
from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy, uses_slm
from emugpu.plans.limits import exceeded_limit
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType


def legal_strategies(plan: Plan, target: Device) -> tuple[Strategy, ...]:
    """The target's strategies for the plan's types and layout that fit within its limits."""
    dot = plan.arithmetic.dot
    accumulator = dot.accumulator
    if accumulator == DType.S32 and plan.problem.window and not target.architecture.native_nocopy:
        # The int8 kernel packs its operands, which would build the whole im2col matrix.
        accumulator = DType.F32
    stock_kernels = stock_kernels_for(kernel_key(target.arch, plan.gemm, accumulator))
    strategies = [entry.strategy for entry in stock_kernels]
    if target.arch == "generic":
        # A CPU has one thread a core. Its local memory is only cache, and its barriers are slow.
        is_gpu = target.hw_threads > target.eu_count
        strategies = [strategy for strategy in strategies if uses_slm(strategy) == is_gpu]
    return tuple(each for each in strategies if exceeded_limit(each, target, dot) is None)
