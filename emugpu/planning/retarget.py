"""Keeping one device's arithmetic on another device's tiles."""

from __future__ import annotations

from emugpu.devices.catalogue import KernelKey, recipes_for
from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy, uses_slm
from emugpu.planning.onednn2.selection import kernel_key
from emugpu.plans.limits import exceeded_limit
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType


def keeps_own_launches(plan: Plan, target: Device) -> bool:
    """An Intel GPU runs what oneDNN would launch, and any device runs a forced strategy."""
    return plan.forced or (
        plan.device.architecture.native_nocopy and target.architecture.native_nocopy
    )


def legal_strategies(plan: Plan, target: Device) -> tuple[Strategy, ...]:
    """The target's strategies that can carry out the plan's arithmetic."""
    strategies = [recipe.strategy for recipe in recipes_for(_key(plan, target))]
    if target.arch == "generic":
        # One thread to a core means a CPU, where local memory is only cache and barriers are dear.
        is_gpu = target.hw_threads > target.eu_count
        strategies = [strategy for strategy in strategies if uses_slm(strategy) == is_gpu]
    dot = plan.arithmetic.dot
    return tuple(each for each in strategies if exceeded_limit(each, target, dot) is None)


def _key(plan: Plan, target: Device) -> KernelKey:
    """Packing a window would build its whole matrix, so 8-bit terms then take f32's tiles."""
    accumulator = plan.arithmetic.accumulator
    if accumulator == DType.S32 and plan.problem.window and not target.architecture.native_nocopy:
        accumulator = DType.F32
    return kernel_key(target.arch, plan.gemm, accumulator)
