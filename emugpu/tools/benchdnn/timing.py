"""A case's time: predicted for the emulator's device, or measured on an OpenCL one."""

from __future__ import annotations

import math
import operator
import statistics
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from emugpu.api.execution import for_backend
from emugpu.api.host import output_names
from emugpu.api.options import Options
from emugpu.formats.benchdnn.lowering import Lowered
from emugpu.planning.entry import with_sizes
from emugpu.plans.plan import Plan

if TYPE_CHECKING:
    from emugpu.tools.performance.bench import Bench

_USUAL_TIMINGS = 10


class CaseTime(NamedTuple):
    source: str  # "predicted", "predicted-uncalibrated" or "measured"
    device: str
    seconds: tuple[float, float, float]  # minimum, mean and maximum
    operand_bytes: tuple[int, int]  # of the inputs, and of the outputs
    planning_seconds: float = 0.0

    def then(self, other: CaseTime) -> CaseTime:
        """The total for this matmul followed by another."""
        seconds: Any = tuple(map(operator.add, self.seconds, other.seconds))
        sizes: Any = tuple(map(operator.add, self.operand_bytes, other.operand_bytes))
        planning = self.planning_seconds + other.planning_seconds
        return CaseTime(self.source, self.device, seconds, sizes, planning)


def time_case(plan: Plan, lowered: Lowered, options: Options, timings: int) -> CaseTime:
    """The case's predicted or measured time, without the reorders of blocked tensors."""
    if plan.problem.has_runtime_dims:
        plan = for_backend(with_sizes(plan, lowered.problem), options)
    descs = lowered.problem.operands()
    sizes = {name: desc.type.bytes_of(math.prod(desc.shape)) for name, desc in descs.items()}
    outputs = output_names(plan.problem.attrs.dynamic_scale is not None)
    written = sum(sizes.get(name, 0) for name in outputs)
    size = (sum(sizes.values()) - written, written)
    if options.backend == "emulator":
        from emugpu.planning.prediction import predict

        prediction = predict(plan)
        source = "predicted" if prediction.calibrated else "predicted-uncalibrated"
        return CaseTime(source, prediction.device, (prediction.seconds,) * 3, size)
    bench, device = _bench(options.backend)
    samples = bench.samples(plan, timings or _USUAL_TIMINGS) if plan.launches else [0.0]
    return CaseTime(
        "measured", device, (min(samples), statistics.fmean(samples), max(samples)), size
    )


@cache
def _bench(backend: str) -> tuple[Bench, str]:
    from emugpu.backends.opencl.hardware import choose_device, full_name
    from emugpu.backends.opencl.session import own_session
    from emugpu.tools.performance.bench import Bench

    device = choose_device(backend)
    return Bench(own_session(device)), full_name(device)
