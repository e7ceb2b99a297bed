"""Calibrating the time model on the GPU times in a oneDNN log."""

from __future__ import annotations

import math

from emugpu.api.options import Options
from emugpu.devices.device import Device
from emugpu.devices.files import as_device
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.reports.slow_kernels import slow_because
from emugpu.tools.performance import fit
from emugpu.tools.performance.accuracy import Accuracy, Sample
from emugpu.tools.replay.report import plan_of
from emugpu.tools.replay.tally import Tally


def samples_in(tally: Tally, options: Options) -> list[Sample]:
    """Each problem's fastest GPU time, if log and plan agree on whether a reference kernel ran."""
    samples = []
    for logged, group in tally.problems.items():
        try:
            plan = plan_of(logged, options)
        except Unsupported:
            continue
        ran_reference = any("ref" in impl for impl in group.impls)
        if 0 < group.fastest < math.inf and ran_reference == bool(slow_because(plan)):
            samples += [Sample(plan, group.fastest, f"line {group.first_line}")] * bool(
                plan.launches
            )
    return samples


def calibrated(tally: Tally, options: Options, log: str) -> tuple[Device, Accuracy]:
    """The device with its constants fitted to the log, and the fit's error on held-out problems."""
    device, samples = as_device(options.device), samples_in(tally, options)
    if len(samples) < (least := fit.LEAST_FITTED + fit.LEAST_HELD_OUT):
        raise InvalidProblem(
            f"{log} has GPU times for {len(samples)} different products, and a fit takes {least}; "
            "--logged-on alone scales each line by its own time, and needs no fit"
        )
    return fit.calibrate(device, *fit.split(samples), f"{device.name}, from a verbose log")
