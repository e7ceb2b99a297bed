"""A plan's time, and where it goes."""

from __future__ import annotations

from dataclasses import dataclass

from emugpu.devices.device import Device
from emugpu.model.counts import count_plan
from emugpu.model.roofline import peak_gflops
from emugpu.model.timing import (
    RESOURCES,
    launch_seconds,
    multiply_adds_per_cycle,
    overhead_seconds,
    time_round,
)
from emugpu.model.work import Work, work_of_plan
from emugpu.planning.counts import Counts
from emugpu.planning.plan import Plan

PARTS = (
    "multiply-adds",
    "partial tiles",
    "idle EUs",
    "other instructions",
    "stalls",
    "start and epilogue",
    "launches",
)


@dataclass(frozen=True)
class Prediction:
    """The time on the device, from the start of the first launch to the end of the last.

    `breakdown` has the seconds that each cause adds, and they sum to `seconds`. `limit` names the
    resource that would take longest on its own. On a calibrated device, `error` is the relative
    error that nine in ten held-out timings stayed within; on any other it is None.
    """

    seconds: float
    gflops: float
    share_of_peak: float
    limit: str
    breakdown: dict[str, float]
    calibrated: bool
    error: float | None
    device: str
    counts: Counts

    def __str__(self) -> str:
        trust = "uncalibrated" if self.error is None else f"+-{self.error:.0%}"
        return (
            f"{self.seconds * 1e3:.4g} ms on {self.device} ({trust}), {self.gflops:.4g} GFLOP/s, "
            f"{self.share_of_peak:.0%} of peak, limited by {self.limit}"
        )


def predict_seconds(plan: Plan) -> float:
    return sum(times * launch_seconds(work, plan.target) for work, times in work_of_plan(plan))


def predict(plan: Plan) -> Prediction:
    device = plan.target
    breakdown = dict.fromkeys(PARTS, 0.0)
    bounds = dict.fromkeys((*RESOURCES, "launches"), 0.0)
    for work, times in work_of_plan(plan):
        parts, resources = _account(work, device)
        for totals, amounts in ((breakdown, parts), (bounds, resources)):
            for name, seconds in zip(totals, amounts, strict=True):
                totals[name] += times * seconds
    seconds, counts = sum(breakdown.values()), count_plan(plan)
    gflops = 2e-9 * counts.multiply_adds / seconds if seconds else 0.0
    return Prediction(
        seconds=seconds,
        gflops=gflops,
        share_of_peak=gflops / peak_gflops(plan),
        limit=max(bounds, key=bounds.__getitem__) if seconds else "nothing",
        breakdown=breakdown,
        calibrated=device.calibration is not None,
        error=None if device.calibration is None else device.calibration.p90_error,
        device=device.name,
        counts=counts,
    )


def _account(work: Work, device: Device) -> tuple[list[float], list[float]]:
    """One launch's seconds for each of PARTS, and for each resource."""
    rounds = [
        (time_round(work, device, groups), times) for groups, times in work.placement.rounds()
    ]
    threads = work.busy_threads * work.placement.groups
    # Each level is the time if only the causes up to it existed.
    levels = [
        work.multiply_adds / multiply_adds_per_cycle(device, work.kernel.family),
        threads * work.stages * work.stage.math / device.eu_count,
        sum(each.math * times for each, times in rounds),
        sum(each.issue * times for each, times in rounds),
        sum(each.loop * times for each, times in rounds),
        sum((each.loop + each.ends) * times for each, times in rounds),
    ]
    parts = [max(0.0, level - below) for below, level in zip([0, *levels], levels, strict=False)]
    bounds = [sum(each.bounds[i] * times for each, times in rounds) for i in range(len(RESOURCES))]
    hertz, overhead = device.clock_mhz * 1e6, overhead_seconds(work, device)
    return [*(x / hertz for x in parts), overhead], [*(x / hertz for x in bounds), overhead]
