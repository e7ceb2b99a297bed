"""A case's time: predicted for the emulator's device, or measured on an OpenCL one."""

from __future__ import annotations

import math
import statistics
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from emugpu.api.execution import for_backend
from emugpu.api.options import Options
from emugpu.formats.benchdnn.lowering import Lowered
from emugpu.planners.dispatch import replan
from emugpu.plans.plan import Plan

if TYPE_CHECKING:
    from emugpu.backends.opencl.timing import Bench

_USUAL_TIMINGS = 10


class Timing(NamedTuple):
    source: str  # "predicted", "predicted-uncalibrated" or "measured"
    device: str
    seconds: tuple[float, float, float]  # the least, the mean and the most
    operand_bytes: int


def time_case(plan: Plan, lowered: Lowered, options: Options, timings: int) -> Timing:
    """Reorders of blocked tensors are no part of it."""
    if plan.problem.has_runtime_dims:
        plan = for_backend(replan(plan, lowered.problem), options)
    descs = lowered.problem.operands().values()
    size = sum(math.prod(desc.shape) * desc.type.itemsize for desc in descs)
    if options.backend == "emulator":
        from emugpu.model import predict

        prediction = predict(plan)
        source = "predicted" if prediction.calibrated else "predicted-uncalibrated"
        return Timing(source, prediction.device, (prediction.seconds,) * 3, size)
    bench, device = _bench(options.backend)
    samples = bench.samples(plan, timings or _USUAL_TIMINGS) if plan.launches else [0.0]
    return Timing("measured", device, (min(samples), statistics.fmean(samples), max(samples)), size)


@cache
def _bench(backend: str) -> tuple[Bench, str]:
    from emugpu.backends.opencl.hardware import choose_device, full_name
    from emugpu.backends.opencl.session import own_session
    from emugpu.backends.opencl.timing import Bench

    device = choose_device(backend)
    return Bench(own_session(device)), full_name(device)
