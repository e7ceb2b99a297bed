"""The ways into planning: each function returns a finished plan."""

from __future__ import annotations

from dataclasses import replace

from emugpu.devices.device import Device
from emugpu.devices.dialect import Dialect
from emugpu.devices.strategy import Strategy
from emugpu.planning.dispatch import dispatch, replan
from emugpu.planning.dynamic_scale import product_pass
from emugpu.planning.opencl.kernels import choose_kernel, with_kernel
from emugpu.planning.opencl.tiles import opencl_tiles
from emugpu.planning.retarget import retarget, with_stand_in_tiles
from emugpu.planning.tiling import with_tiles
from emugpu.plans.plan import Plan
from emugpu.problem.problem import Problem


def plan_for(
    problem: Problem, device: Device, impl: str | None = None, strategy: Strategy | None = None
) -> Plan:
    """The plan of `problem` on `device`: what the emulator runs, and what reports show."""
    return with_stand_in_tiles(dispatch(problem, device, impl, strategy))


def with_sizes(plan: Plan, problem: Problem) -> Plan:
    """Plan again now that the run-time dims are known. `problem` has them filled in."""
    return with_stand_in_tiles(replan(plan, problem))


def for_opencl(plan: Plan, hardware: Device, dialect: Dialect) -> Plan:
    """The same arithmetic, with the tiles and the OpenCL kernel that suit real `hardware`."""
    plan = retarget(plan, hardware)
    if plan.problem.has_runtime_dims:
        return plan
    return replace(plan, kernel=choose_kernel(product_pass(plan), dialect))


def for_compiling(plan: Plan, dialect: Dialect) -> Plan:
    """The plan with an OpenCL kernel for its own target, whose source is to be read or compiled."""
    if strategies := not plan.forced and opencl_tiles(plan, plan.target):
        plan = with_tiles(plan, strategies[0], plan.target, "emugpu's own tiles")
    return with_kernel(plan, dialect)


def with_layout(plan: Plan, problem: Problem) -> Plan:
    """The plan's arithmetic on `problem`, which describes the same operands with other strides.

    A convolution uses this to avoid copies. It may also turn rows of the result into batch entries,
    or lengthen k with the zeros of a tap order.
    """
    is_reshaped = problem.src.shape != plan.problem.src.shape
    problem = replace(problem, attrs=replace(problem.attrs, race_seed=plan.problem.attrs.race_seed))
    moved = replace(plan, problem=problem)
    if not is_reshaped:
        return moved
    if plan.strategy.kind == "tiled":
        return with_tiles(moved, plan.strategy, plan.target, plan.why)
    reference = replan(replace(plan, impl="ref_matmul", requested=None), problem)
    return with_stand_in_tiles(
        replace(moved, strategy=reference.strategy, launches=reference.launches)
    )
