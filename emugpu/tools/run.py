"""One run of a plan, timed and compared with float64."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from emugpu.accuracy.error import Error, error_of
from emugpu.api.exact import evaluation_of
from emugpu.api.host import allocate
from emugpu.api.plans import Plan
from emugpu.api.request import without_vector_dims
from emugpu.backends.cpu import chosen_isa, get_threads
from emugpu.plans.counts import Counts


@dataclass(frozen=True)
class TimedRun:
    result: np.ndarray
    seconds: float
    ran_on: str
    error: Error
    counts: Counts | None

    @property
    def overflowed(self) -> bool:
        return math.isfinite(self.error.expected) and not math.isfinite(self.error.got)


def run_plan(plan: Plan, src: Any, weights: Any, keywords: dict[str, Any], check: bool) -> TimedRun:
    """Run the plan once. An array in `keywords["out"]` is copied, and not written."""

    def fresh_out() -> Any:
        if "out" in keywords:
            return keywords["out"].copy(order="K")
        matrix = allocate(plan.problem.dst)
        vectors = (src.ndim == 1, weights.ndim == 1)
        return matrix.reshape(np.shape(without_vector_dims(matrix, vectors)))

    if plan.backend == "emulator":
        threads = 1 if check else get_threads()
        how = "checked mode" if check else f"up to {threads} thread{'s' * (threads > 1)}"
        ran_on = f"the emulator ({chosen_isa()}, {how})"
    else:
        from emugpu.backends.opencl.hardware import choose_device, full_name

        ran_on = f"{full_name(choose_device(plan.backend))}, transfers included"
        # The first run builds the kernels.
        plan.run(src, weights, **keywords | {"out": fresh_out(), "check": check})

    arguments = keywords | {"out": fresh_out()}
    counts = None
    start = time.perf_counter()
    if check:
        counts = plan.count(src, weights, **arguments)
    else:
        plan.run(src, weights, **arguments)
    seconds = time.perf_counter() - start
    result = arguments["out"]
    error = error_of(result, evaluation_of(src, weights, **keywords))
    return TimedRun(result, seconds, ran_on, error, counts)
