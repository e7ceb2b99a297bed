"""The OpenCL tiles for arithmetic that the devices' own tables of strategies do not cover."""

from __future__ import annotations

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.planning.opencl.kernels import is_plain_sequential
from emugpu.planning.opencl.tensor_cores import ranked_tensor_tiles, tensor_reduction
from emugpu.plans.plan import Plan


def opencl_tiles(plan: Plan, target: Device) -> list[Strategy]:
    """The fastest first. Empty for a plain sequential plan, which takes the target's strategies."""
    if is_plain_sequential(plan):
        return []
    reduction = None if plan.problem.has_runtime_dims else tensor_reduction(plan, target.unit)
    units = target.eu_count // target.architecture.eus_per_subslice
    on_tensor_cores = ranked_tensor_tiles(plan, reduction, units) if reduction else []
    return on_tensor_cores or [_ordered_tiles(target)]


def _ordered_tiles(target: Device) -> Strategy:
    """For `ordered.cl`. On a GPU each of 32 lanes computes 4 x 4 outputs, and 32 is a multiple of
    both sub-group sizes that DPAS takes."""
    is_gpu = target.hw_threads > target.eu_count
    return Strategy(
        unroll_m=32 if is_gpu else 16,
        unroll_n=16,
        subgroup_size=32 if is_gpu else 1,
        wg_m=2,
        wg_n=2,
        block_m=2**31,
        block_n=2**19,
        fixed_wg=True,
    )
