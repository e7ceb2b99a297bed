"""The first of a library's implementations that accepts a problem plans it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Protocol

from emugpu.devices.architecture import CUBLAS, ONEDNN_2, ONEDNN_3
from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy, sets_tiles
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.planning import aten, probed, reference
from emugpu.planning.cublas import planner as cublas
from emugpu.planning.evidence import with_evidence
from emugpu.planning.onednn2 import nocopy, ref_gemm
from emugpu.planning.onednn3 import gemmstone, systolic
from emugpu.plans.obstacles import Obstacle, join_reasons
from emugpu.plans.plan import Plan
from emugpu.problem.problem import Problem, label


class Planner(Protocol):
    """A module with two functions. `plan` is called only if there are no `obstacles`."""

    @property
    def obstacles(self) -> Callable[[Problem, Device], Iterable[Obstacle]]: ...
    @property
    def plan(self) -> Callable[[Problem, Device, Strategy | None], Plan]: ...


LIBRARIES: dict[str, dict[str, Planner]] = {
    ONEDNN_2: {"nocopy": nocopy, "ref_gemm": ref_gemm, "ref_matmul": reference},
    ONEDNN_3: {"systolic": systolic, "gemmstone": gemmstone, "ref_matmul": reference},
    CUBLAS: {"cublas": cublas, "ref_matmul": reference},
}
"""Each library's implementations, in the order in which they are tried."""

_SPECIAL_CASES = ("probed", "systolic")
"""These take few problems, so that their declining is no news."""


def implementations(device: Device, impl: str | None = None) -> dict[str, Planner]:
    """Those that the device tries, or else the one of PyTorch's own kernels that `impl` names."""
    if impl in aten.KERNELS and device.library == CUBLAS:
        return {impl: aten.KERNELS[impl]}
    return ({"probed": probed} if device.orders else {}) | LIBRARIES[device.library]


def dispatch(
    problem: Problem, device: Device, impl: str | None = None, strategy: Strategy | None = None
) -> Plan:
    """The plan of `problem` on `device`. `impl` and `strategy` override the library's choices."""
    planners = implementations(device, impl)
    if impl is not None and impl not in planners:
        raise InvalidProblem(
            f"unknown impl {impl!r}; expected one of {', '.join(planners)} on {device.name}"
        )
    for name, desc in problem.operands().items():
        if desc.blocks:
            raise Unsupported(f"{label(name)} has a blocked layout; reorder it to a plain one")
    if impl is None and strategy is not None and strategy.catalogue_id is not None:
        impl = "gemmstone" if "gemmstone" in planners else None

    declined: list[tuple[str, tuple[Obstacle, ...]]] = []
    for name in planners if impl is None else (impl,):
        if found := tuple(planners[name].obstacles(problem, device)):
            declined += [(name, found)] * (name not in _SPECIAL_CASES)
            continue
        chosen = planners[name].plan(problem, device, strategy)
        return _finished(chosen, (*declined, *chosen.obstacles), strategy)
    raise Unsupported(f"{impl} declines {problem}: {join_reasons(found)}")


def replan(plan: Plan, problem: Problem) -> Plan:
    """`plan`'s implementation on a problem like its own whose run-time dims are now known."""
    planner = implementations(plan.device, plan.impl)[plan.impl]
    chosen = planner.plan(problem, plan.device, plan.requested)
    return _finished(chosen, plan.obstacles, plan.requested)


def _finished(
    plan: Plan, obstacles: tuple[tuple[str, tuple[Obstacle, ...]], ...], strategy: Strategy | None
) -> Plan:
    forced = strategy is not None and sets_tiles(strategy)
    return with_evidence(replace(plan, obstacles=obstacles, forced=forced, requested=strategy))
