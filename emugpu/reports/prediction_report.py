"""Predictions as text for people, and as JSON for programs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from emugpu.devices.architecture import CUBLAS
from emugpu.model import predict
from emugpu.model.trust import calibration_for, launch_kind
from emugpu.model.work import call_of
from emugpu.planning.strategy_names import strategy_name
from emugpu.plans.launches import ceil_div
from emugpu.plans.plan import Plan
from emugpu.reports.slow_kernels import slow_because
from emugpu.reports.table import printable, table

_BAR_WIDTH = 30


def trust(plan: Plan) -> str:
    return "uncalibrated" if calibration_for(plan) is None else "calibrated"


def duration(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.{4 if seconds < 1e3 else 12}g} {unit}"


def error_bar(plan: Plan) -> str:
    calibration = calibration_for(plan)
    return "uncalibrated" if calibration is None else f"+-{calibration.p90_error:.0%}"


def prediction_rows(plan: Plan) -> list[tuple[str, str]]:
    prediction, device = predict(plan), plan.target
    counts = prediction.counts
    rows = [
        ("problem", str(plan.problem)),
        ("device", f"{device.name}, {_calibration_text(plan)}"),
        ("kernel", f"{plan.impl}, {strategy_name(plan.strategy, plan)}"),
        ("time", f"{duration(prediction.seconds)} ({error_bar(plan)})"),
        *[
            ("by oneDNN", f"{duration(scored)}, a ranking that ignores the bandwidth")
            for scored in _scored(plan)
        ],
        ("rate", f"{prediction.gflops:,.1f} GFLOP/s, {prediction.share_of_peak:.1%} of peak"),
        ("limit", prediction.limit),
        *[("slow", because) for because in [slow_because(plan)] if because],
        (
            "work",
            f"launches {counts.launches:,}, work-groups {counts.work_groups:,}, "
            f"threads {counts.threads:,}, waves {counts.waves:,}",
        ),
    ]
    if not counts.launches:
        return rows
    placement = call_of(plan).kinds[0][0].placement
    rounds = ceil_div(placement.groups, placement.subslices * placement.resident)
    rows.append(
        (
            "occupancy",
            f"a subslice has {placement.bound_by} for {placement.resident} of the first launch's "
            f"{placement.groups:,} work-groups; rounds {rounds:,}",
        )
    )
    causes = [
        (cause, seconds) for cause, seconds in prediction.breakdown.items() if seconds > 1e-12
    ]
    for index, (cause, seconds) in enumerate(causes):
        share = seconds / prediction.seconds
        line = f"{cause:<19}{duration(seconds):>11} {share:4.0%} {'#' * round(share * _BAR_WIDTH)}"
        rows.append(("" if index else "breakdown", line.rstrip()))
    return rows


def prediction_table(plans: Sequence[Plan]) -> list[str]:
    header = ("problem", "device", "kernel", ">time", "error", ">GFLOP/s", ">of peak", "limit")
    rows = [
        (
            str(plan.problem),
            plan.target.name,
            f"{plan.impl} {strategy_name(plan.strategy, plan)}",
            duration(prediction.seconds),
            error_bar(plan),
            f"{prediction.gflops:,.1f}",
            f"{prediction.share_of_peak:.0%}",
            prediction.limit,
        )
        for plan, prediction in zip(plans, map(predict, plans), strict=True)
    ]
    slow = {(plan.device.name, slow_because(plan)): None for plan in plans}
    return table(header, rows) + [printable(f"{name}: {why}") for name, why in slow if why]


def prediction_json(plan: Plan) -> dict[str, Any]:
    kernel = {"impl": plan.impl, "strategy": strategy_name(plan.strategy, plan)}
    scored = {"onednn_seconds": next(iter(_scored(plan)), None), "slow_because": slow_because(plan)}
    return {"problem": str(plan.problem), **kernel, **asdict(predict(plan)), **scored}


def _scored(plan: Plan) -> list[float]:
    """oneDNN 3.13's own score of the kernel as seconds, if it has one that stands for a time."""
    selection = None if plan.forced or plan.target != plan.device else plan.selection
    return [selection.microseconds * 1e-6] if selection and selection.microseconds else []


def _calibration_text(plan: Plan) -> str:
    device, calibration = plan.target, calibration_for(plan)
    if device.calibration is None and device.library == CUBLAS:
        return "uncalibrated: scaled from an H100's timings by this card's data sheet"
    if device.calibration is None:
        return "uncalibrated: no timing has checked this model of it (see emugpu calibrate)"
    if calibration is None:
        return f"uncalibrated for this kind of launch ({launch_kind(plan)}), which was not timed"
    return (
        f"calibrated on {calibration.hardware}: mean error {calibration.mean_error:.1%}, "
        f"9 in 10 within {calibration.p90_error:.1%}"
    )
