"""Trying a library's implementations in order, until one accepts the problem."""

from __future__ import annotations

from dataclasses import replace

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.planning.libraries import library_of
from emugpu.planning.library import Planner
from emugpu.planning.overrides import overrides_of
from emugpu.planning.probed import ProbedPlanner
from emugpu.planning.reference import ReferencePlanner
from emugpu.plans.obstacles import Obstacle, join_reasons
from emugpu.plans.plan import Declined, Plan
from emugpu.problem.problem import Problem, label


def implementations(device: Device, impl: str | None = None) -> dict[str, Planner]:
    """The planners that the device tries, in order. `impl` may name one of PyTorch's kernels."""
    library = library_of(device)
    if impl is not None and impl in library.pytorch_kernels:
        return {impl: library.pytorch_kernels[impl]}
    probed = {"probed": ProbedPlanner(library)} if device.orders else {}
    return {**probed, **library.planners, "ref_matmul": ReferencePlanner(library)}


def dispatch(
    problem: Problem, device: Device, impl: str | None = None, strategy: Strategy | None = None
) -> Plan:
    """The library's plan for `problem`. `impl` and `strategy` override its choices."""
    library, planners = library_of(device), implementations(device, impl)
    if impl is not None and impl not in planners:
        raise InvalidProblem(
            f"unknown impl {impl!r}; expected one of {', '.join(planners)} on {device.name}"
        )
    for name, desc in problem.operands().items():
        if desc.blocks:
            raise Unsupported(f"{label(name)} has a blocked layout; reorder it to a plain one")
    if impl is None and strategy is not None and strategy.catalogue_id is not None:
        impl = library.catalogue_planner

    declined: list[tuple[str, tuple[Obstacle, ...]]] = []
    for name in planners if impl is None else (impl,):
        if not (found := tuple(planners[name].obstacles(problem, device))):
            chosen = planners[name].plan(problem, device, overrides_of(strategy))
            return _finished(chosen, (*declined, *chosen.obstacles), strategy)
        if name != "probed" and name not in library.special_cases:
            declined.append((name, found))
    raise Unsupported(f"{impl} declines {problem}: {join_reasons(found)}")


def replan(plan: Plan, problem: Problem) -> Plan:
    """Plan `problem` with the implementation and the requested strategy that `plan` has."""
    planner = implementations(plan.device, plan.impl)[plan.impl]
    chosen = planner.plan(problem, plan.device, overrides_of(plan.requested))
    return _finished(chosen, plan.obstacles, plan.requested)


def _finished(plan: Plan, declined: Declined, strategy: Strategy | None) -> Plan:
    """Record what was requested, and add the doubts that apply under every library."""
    evidence, overrides = plan.evidence, overrides_of(strategy)
    if functions := plan.arithmetic.approximated:
        note = f"{', '.join(functions)}: the GPU's own function may differ in its last bits"
        evidence = evidence.weakened("modelled", note)
    if overrides.split_k is not None and overrides.split_k.parts > 1:
        note = "the split-K is the strategy's, which need not be what the library would choose"
        evidence = evidence.weakened(evidence.level, note)
    forced = overrides.tiles is not None
    return replace(plan, obstacles=declined, forced=forced, requested=strategy, evidence=evidence)
