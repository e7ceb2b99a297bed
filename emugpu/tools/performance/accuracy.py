"""The time model's error on a set of measured timings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emugpu.devices.device import Device
from emugpu.devices.files import as_device, own_kernels_preset
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.timings import Timing
from emugpu.planning.dispatch import dispatch
from emugpu.planning.prediction import predict_seconds, roofline_seconds
from emugpu.planning.retarget import as_run_on
from emugpu.plans.plan import Plan
from emugpu.problem.problem import Problem


class Sample(NamedTuple):
    plan: Plan
    seconds: float
    origin: str


class Errors(NamedTuple):
    """The mean and the 90th percentile of |predicted - measured| / measured."""

    mean: float
    p90: float


class Accuracy(NamedTuple):
    problems: int
    timings: int
    model: Errors
    roofline: Errors
    chosen: Errors  # only on the strategy that the model ranks first for each problem
    first_choice: float  # that strategy's speed over the best measured speed, on average


def plan_of(timing: Timing, device: Device) -> Plan:
    return dispatch(timing.problem, as_device(timing.preset or device), timing.impl or None)


def samples_of(timings: Iterable[Timing], device: Device) -> list[Sample]:
    samples = []
    for timing in timings:
        try:
            plan = _timed_plan(timing, device)
        except (InvalidProblem, Unsupported) as error:
            raise InvalidProblem(f"{timing.origin}: {error}{_hint(timing, device)}") from None
        samples.append(Sample(plan, timing.seconds, timing.origin))
    return samples


def _timed_plan(timing: Timing, device: Device) -> Plan:
    return as_run_on(plan_of(timing, device), device, timing.strategy)


def _hint(timing: Timing, device: Device) -> str:
    """A hint to use the GPU's preset for emugpu's own kernels, if the timing is valid there."""
    if own := own_kernels_preset(device.name):
        with suppress(InvalidProblem, Unsupported):
            _timed_plan(timing, as_device(own))
            return f". For timings of emugpu's own kernels, the device is {own}"
    return ""


def on_device(samples: Iterable[Sample], device: Device) -> list[Sample]:
    return [each._replace(plan=replace(each.plan, target=device)) for each in samples]


def by_problem(samples: Iterable[Sample]) -> dict[Problem, list[Sample]]:
    groups: dict[Problem, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.plan.problem, []).append(sample)
    return groups


def assess(samples: Sequence[Sample]) -> Accuracy:
    groups = by_problem(samples).values()
    chosen = [min(group, key=lambda each: predict_seconds(each.plan)) for group in groups]
    best = [min(each.seconds for each in group) for group in groups]
    return Accuracy(
        problems=len(groups),
        timings=len(samples),
        model=_errors(samples, predict_seconds),
        roofline=_errors(samples, roofline_seconds),
        chosen=_errors(chosen, predict_seconds),
        first_choice=float(np.mean(np.divide(best, [each.seconds for each in chosen]))),
    )


def _errors(samples: Sequence[Sample], model: Callable[[Plan], float]) -> Errors:
    errors = [abs(model(each.plan) / each.seconds - 1) for each in samples]
    return Errors(float(np.mean(errors)), float(np.percentile(errors, 90)))
