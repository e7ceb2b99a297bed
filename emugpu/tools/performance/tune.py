"""Times a plan with other tiles on an OpenCL device, and checks that the bits are the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emugpu.api.execution import load
from emugpu.api.options import resolve_options
from emugpu.api.request import collect
from emugpu.backends.opencl.hardware import choose_device
from emugpu.backends.opencl.session import own_session
from emugpu.plans.plan import Plan
from emugpu.tools.benchdnn.arguments import Arguments
from emugpu.tools.bits import bits_differ
from emugpu.tools.performance.bench import Bench


class Measured(NamedTuple):
    seconds: float
    same_bits: bool


class TileTrial:
    """Times retiled plans, and compares their results with the emulator's for `plan`."""

    def __init__(self, plan: Plan, backend: str, arguments: Callable[[], Arguments]) -> None:
        self._backend, self._arguments = backend, arguments
        self._bench = Bench(own_session(choose_device(backend)))
        self._expected = self._result(plan, "emulator")

    def measure(self, plan: Plan) -> Measured:
        same = not bits_differ(self._result(plan, self._backend), self._expected).any()
        return Measured(self._bench.seconds(plan) if plan.launches else 0.0, same)

    def _result(self, plan: Plan, backend: str) -> np.ndarray:
        # A run may write into its arguments, so each gets them afresh.
        src, weights, keywords = self._arguments()
        _, arrays = collect(src, weights, **keywords)
        options = resolve_options(arrays, plan.device, backend)
        return np.asarray(load(plan, options)(arrays))
