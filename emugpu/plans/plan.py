"""The outcome of planning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.evidence import Evidence, Hazard
from emugpu.plans.launches import Launch
from emugpu.plans.obstacles import Obstacle, join_reasons
from emugpu.plans.opencl_kernel import OpenClKernel
from emugpu.plans.selection import Selection
from emugpu.problem.gemm_desc import GemmDesc
from emugpu.problem.problem import Problem

Declined = tuple[tuple[str, tuple[Obstacle, ...]], ...]
"""Each implementation that declined a problem, with its reasons."""


@dataclass(frozen=True)
class Plan:
    """The arithmetic and the schedule of one problem. It holds no buffers.

    `device` decides the arithmetic, and `target` the tiles and the time. With run-time dims there
    are no launches: the problem is planned again when its sizes are known. `requested` is the
    strategy that the user gave, and `forced` says whether it fixed the tiles. `why` explains the
    choice of tiles or split-K. `kernel` is set in a plan that was made for the OpenCL back end.
    `library_kernel` names the kernel of cuBLAS or cuDNN that the plan stands for.
    """

    problem: Problem
    device: Device
    target: Device
    impl: str
    arithmetic: Arithmetic
    strategy: Strategy
    launches: Sequence[Launch]
    why: str
    forced: bool = False
    hazards: tuple[Hazard, ...] = ()
    obstacles: Declined = ()
    evidence: Evidence = Evidence()
    requested: Strategy | None = None
    selection: Selection | None = field(default=None, compare=False)
    kernel: OpenClKernel | None = None
    library_kernel: str | None = None

    @property
    def gemm(self) -> GemmDesc:
        return GemmDesc(self.problem)

    @property
    def varies(self) -> bool:
        """Whether the real kernel's bits can differ from run to run."""
        return self.arithmetic.reduction.races

    @property
    def declined(self) -> dict[str, str]:
        """The reasons of each implementation that was tried first and did not take the problem."""
        return {impl: join_reasons(found) for impl, found in self.obstacles}
