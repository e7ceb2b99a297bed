"""A plan as text for people, and as JSON for programs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from emugpu.devices.device import Device
from emugpu.planning.adjustments import adjustments
from emugpu.planning.dispatch import dispatch
from emugpu.planning.prediction import predict_seconds
from emugpu.plans.launches import Launch
from emugpu.plans.obstacles import join_reasons
from emugpu.plans.plan import Plan
from emugpu.plans.selection import RankedKernel, Selection
from emugpu.problem.tags import RUNTIME
from emugpu.problem.tensor import TensorDesc, format_shape
from emugpu.quantities import duration
from emugpu.reports.arithmetic_report import arithmetic_fields, arithmetic_rows
from emugpu.reports.plan_summary import certainty_sentence, kernel_sentence
from emugpu.reports.table import table
from emugpu.reports.vendor_terms import in_vendor_terms, is_nvidia
from emugpu.terminal import printable

_LAUNCHES_IN_TEXT = 4
_LAUNCHES_IN_JSON = 1024


def aligned(rows: Sequence[tuple[str, str]]) -> str:
    """Lines of a label and a text, with the texts in one column."""
    return "\n".join(f"{name:<11} {printable(text)}" for name, text in rows)


def answer_first(answer: Sequence[str], details: str) -> str:
    """A report that opens with its answer, one sentence to a line."""
    return "\n".join([*map(printable, answer), "", details])


def plan_text(plan: Plan, notes: Sequence[tuple[str, str]] = (), verbose: bool = True) -> str:
    """A printed plan. `notes` are rows that say how the user's problem became a matmul."""
    answer = kernel_sentence(plan), certainty_sentence(plan)
    return answer_first(answer, aligned([*notes, *plan_rows(plan, verbose)]))


def plan_rows(plan: Plan, verbose: bool) -> list[tuple[str, str]]:
    """The choice of kernel, its arithmetic and the doubts. `verbose` adds the internals."""
    rows = [("problem", str(plan.problem))]
    rows += [("declined", f"{impl}: {join_reasons(found)}") for impl, found in plan.obstacles]
    rows += [("remedy", f"to run nocopy, {remedy}") for remedy in _remedies(plan)]
    rows += [("adjusted", note) for note in adjustments(plan)]
    rows += arithmetic_rows(plan)
    if twin := _deterministic_twin(plan):
        kernel = twin["impl"] if twin["catalogue_id"] is None else f"kernel {twin['catalogue_id']}"
        cost = f"which changes the time by {twin['relative_time'] - 1:+.0%}"
        rows.append(("varies", f"from run to run; deterministic=True picks {kernel}, {cost}"))
    rows += [("evidence", plan.evidence.level), *(("", note) for note in plan.evidence.notes)]
    rows += [("hazard", str(hazard)) for hazard in plan.hazards]
    count = "known at run time" if plan.problem.has_runtime_dims else f"{len(plan.launches):,}"
    rows += [("hazards", "none")] * (not plan.hazards) + [("launches", count)]
    return rows + _internal_rows(plan) if verbose else rows


def _internal_rows(plan: Plan) -> list[tuple[str, str]]:
    gemm, count = plan.gemm, len(plan.launches)
    m, n, k, batch = (format_shape((size,)) for size in (gemm.m, gemm.n, gemm.k, gemm.batch))
    layout = "NT"[gemm.transa] + "NT"[gemm.transb]
    rows = [("", _launch_text(launch)) for launch in plan.launches[:_LAUNCHES_IN_TEXT]]
    if count > _LAUNCHES_IN_TEXT:
        rows.append(("", f"and {count - _LAUNCHES_IN_TEXT:,} more"))
    rows += [
        ("as a GEMM", f"m={m} n={n} k={k} batch={batch}, {layout} (column-major)"),
        ("device", _device_text(plan.device)),
    ]
    if plan.target != plan.device:
        rows.append(("target", _device_text(plan.target)))
    rows += [("impl", plan.impl), ("strategy", _strategy_text(plan)), ("why", plan.why)]
    return rows + _selection_rows(plan)


def plan_json(plan: Plan) -> dict[str, Any]:
    return {
        "operands": {name: _desc_json(desc) for name, desc in plan.problem.operands().items()},
        "device": plan.device.name,
        "target": plan.target.name,
        "impl": plan.impl,
        "library_kernel": plan.library_kernel,
        "declined": plan.declined,
        "for_nocopy": _remedies(plan),
        "strategy": asdict(plan.strategy),
        "why": plan.why,
        "accumulator": str(plan.arithmetic.accumulator),
        "launch_count": len(plan.launches),
        "launches": [asdict(launch) for launch in plan.launches[:_LAUNCHES_IN_JSON]],
        "hazards": [asdict(hazard) for hazard in plan.hazards],
        "library": plan.device.library,
        "arithmetic": arithmetic_fields(plan),
        "varies": plan.varies,
        "deterministic": _deterministic_twin(plan),
        "adjusted": adjustments(plan),
        "evidence": asdict(plan.evidence),
        "selection": plan.selection and _selection_json(plan.selection),
    }


def _deterministic_twin(plan: Plan) -> dict[str, Any] | None:
    """If the plan's bits vary, the kernel that `deterministic=True` picks and its relative time."""
    if not plan.varies:
        return None
    problem = replace(plan.problem, attrs=replace(plan.problem.attrs, deterministic=True))
    usual, steady = dispatch(plan.problem, plan.device), dispatch(problem, plan.device)
    cost = predict_seconds(steady) / predict_seconds(usual)
    return {
        "impl": steady.impl,
        "catalogue_id": steady.strategy.catalogue_id,
        "relative_time": cost,
    }


def _remedies(plan: Plan) -> list[str]:
    return [obstacle.remedy for obstacle in dict(plan.obstacles).get("nocopy", ())]


def _desc_json(desc: TensorDesc) -> dict[str, Any]:
    def known(values: tuple[int, ...]) -> list[int | None]:
        return [None if value == RUNTIME else value for value in values]

    return {"shape": known(desc.shape), "dtype": str(desc.type), "strides": known(desc.strides)}


def _device_text(device: Device) -> str:
    sms = device.eu_count // device.architecture.eus_per_subslice
    cores = f"{sms} SMs" if is_nvidia(device) else f"{device.eu_count} EUs"
    size = in_vendor_terms(f"{cores}, {device.hw_threads} hardware threads", device)
    return f"{device.name} ({device.arch}, {size}), with {device.library}"


def _strategy_text(plan: Plan) -> str:
    strategy = plan.strategy
    owner = "hardware thread" if strategy.kind == "tiled" else "work-item"
    text = (
        f"unroll {strategy.unroll_m}x{strategy.unroll_n}x{strategy.unroll_k} per {owner}, "
        f"{strategy.wg_m}x{strategy.wg_n} {owner}s per work-group"
    )
    staged = " and ".join(name for name, on in (("A", strategy.slm_a), ("B", strategy.slm_b)) if on)
    text += f", {staged} in local memory" * bool(staged)
    text += {"none": "", "stream": ", stream-K"}.get(strategy.split, f", {strategy.split} split-K")
    if strategy.catalogue_id is not None:
        text = f"catalogue kernel {strategy.catalogue_id}: {text}"
    return in_vendor_terms(text, plan.target)


def _selection_rows(plan: Plan) -> list[tuple[str, str]]:
    """oneDNN 3.13's ranking of its kernels, with the time that each score stands for, if any."""
    if plan.selection is None:
        return []
    cells = [
        (
            str(each.catalogue_id),
            each.tile,
            f"{each.score:,.0f}",
            "-" if each.microseconds is None else duration(each.microseconds * 1e-6),
            each.verdict,
        )
        for each in plan.selection.rivals
    ]
    lines = table((">kernel", "tile-workgroup", ">score", ">as a time", "verdict"), cells)
    return [("" if index else "ranking", line) for index, line in enumerate(lines)]


def _selection_json(selection: Selection) -> dict[str, Any]:
    def finite(record: RankedKernel | Selection) -> dict[str, Any]:
        return record._asdict() | {"score": record.score if math.isfinite(record.score) else None}

    return finite(selection) | {"rivals": [finite(each) for each in selection.rivals]}


def _launch_text(launch: Launch) -> str:
    spans = (
        f"{name} {start}..{start + size}"
        for name, start, size in (
            ("m", launch.start_m, launch.size_m),
            ("n", launch.start_n, launch.size_n),
            ("k", launch.start_k, launch.size_k),
        )
    )
    return f"{', '.join(spans)}: global size {list(launch.gws)}, local size {list(launch.lws)}"
