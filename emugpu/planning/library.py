"""What a GEMM library must provide to be emulated."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from emugpu.devices.device import Device
from emugpu.planning.overrides import Overrides
from emugpu.planning.time_model import TimeModel
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.evidence import Evidence, EvidenceLevel
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.problem.problem import Problem

FindObstacles = Callable[[Problem, Device], Iterable[Obstacle]]


class Planner(Protocol):
    """One implementation of a library: a module or an object with these two functions.

    `obstacles` gives the reasons to decline a problem. `plan` is called only if there are none.
    """

    @property
    def obstacles(self) -> FindObstacles: ...
    @property
    def plan(self) -> Callable[[Problem, Device, Overrides], Plan]: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Library:
    """All that differs between libraries. Other code reads these fields, and tests no name."""

    name: str
    title: str
    """How sentences spell it."""
    planners: Mapping[str, Planner]
    """In the order in which they are tried. The reference kernel follows the last of them."""
    reference_evidence: Callable[[Device], Evidence]
    """How well the bits are known when the reference kernel runs."""
    own_reference: Callable[[Problem, Device], tuple[Arithmetic, Evidence] | None] = lambda *_: None
    """Its own reference kernel's arithmetic, for the problems for which that is known."""
    best_evidence: Callable[[Device], EvidenceLevel] = lambda device: "modelled"
    """The strongest level that a plan on the device can have."""
    time_model: TimeModel = field(default_factory=TimeModel)
    saturates_fp8: bool = False
    """Whether a value beyond the range of an fp8 result is stored as the largest finite one."""

    special_cases: tuple[str, ...] = ()
    """Planners that take so few problems that `plan.declined` does not list them."""
    catalogue_planner: str | None = None
    """The planner that a strategy's `catalogue_id` refers to."""
    catalogue_ids: Callable[[Plan], Iterable[int]] = lambda plan: ()
    """The catalogue's kernels that could run a plan's problem, for `tune` to compare."""
    has_stand_in_kernels: bool = False
    """Whether emugpu's OpenCL kernels stand in for the library's on a GPU that it has none for."""
    successor: str | None = None
    """A newer release of the library, which reports suggest when this one is slow."""

    pytorch_backend: Literal["cuda", "xpu"] | None = None
    """The PyTorch back end that calls the library, whose rules and switches then apply."""
    pytorch_kernels: Mapping[str, Planner] = field(default_factory=dict)
    """Kernels that this back end runs in place of the library's. Only `emugpu.torch` picks them."""
