"""The first implementation that accepts a problem plans it."""

from __future__ import annotations

from dataclasses import replace

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.planners import reference
from emugpu.planners.onednn2 import nocopy, ref_gemm
from emugpu.plans.obstacles import Obstacle, join_reasons
from emugpu.plans.plan import Plan
from emugpu.problem.problem import Problem, label

IMPLEMENTATIONS = {
    "nocopy": (nocopy.obstacles, nocopy.plan),
    "ref_gemm": (ref_gemm.obstacles, ref_gemm.plan),
    "ref_matmul": (reference.obstacles, reference.plan),
}


def dispatch(
    problem: Problem, device: Device, impl: str | None = None, strategy: Strategy | None = None
) -> Plan:
    if impl is not None and impl not in IMPLEMENTATIONS:
        raise InvalidProblem(f"unknown impl {impl!r}; expected one of {', '.join(IMPLEMENTATIONS)}")
    for name, desc in problem.operands().items():
        if desc.blocks:
            raise Unsupported(f"{label(name)} has a blocked layout; reorder it to a plain one")

    declined: list[tuple[str, tuple[Obstacle, ...]]] = []
    for name in IMPLEMENTATIONS if impl is None else (impl,):
        obstacles, plan = IMPLEMENTATIONS[name]
        if found := tuple(obstacles(problem, device)):
            declined.append((name, found))
        else:
            chosen = plan(problem, device, strategy)
            return replace(chosen, obstacles=tuple(declined), forced=strategy is not None)
    raise Unsupported(f"{impl} declines {problem}: {join_reasons(declined[-1][1])}")


def replan(plan: Plan, problem: Problem) -> Plan:
    """`plan`'s implementation on a problem like its own whose run-time dims are now known."""
    _, planner = IMPLEMENTATIONS[plan.impl]
    chosen = planner(problem, plan.device, plan.strategy if plan.forced else None)
    return replace(chosen, obstacles=plan.obstacles, forced=plan.forced)
