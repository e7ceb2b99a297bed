"""A plan as text for people, and as JSON for programs."""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from typing import Any

from emugpu.devices.device import Device
from emugpu.model import predict_seconds
from emugpu.planning.dispatch import dispatch
from emugpu.plans.adjustments import adjustments
from emugpu.plans.launches import Launch
from emugpu.plans.obstacles import join_reasons
from emugpu.plans.plan import Plan
from emugpu.plans.selection import Rival, Selection
from emugpu.problem.tags import RUNTIME
from emugpu.problem.tensor import TensorDesc, format_shape
from emugpu.reports.arithmetic_report import arithmetic_rows
from emugpu.reports.table import printable, table

_LAUNCHES_IN_TEXT = 4
_LAUNCHES_IN_JSON = 1024


def aligned(rows: list[tuple[str, str]]) -> str:
    """Labelled lines, as every report prints them."""
    return "\n".join(f"{name:<11} {printable(text)}" for name, text in rows)


def plan_text(plan: Plan) -> str:
    gemm = plan.gemm
    m, n, k, batch = (format_shape((size,)) for size in (gemm.m, gemm.n, gemm.k, gemm.batch))
    layout = "NT"[gemm.transa] + "NT"[gemm.transb]
    rows = [
        ("problem", str(plan.problem)),
        ("as a GEMM", f"m={m} n={n} k={k} batch={batch}, {layout} (column-major)"),
        ("device", _device_text(plan.device)),
    ]
    if plan.target != plan.device:
        rows.append(("target", _device_text(plan.target)))
    rows.append(("impl", plan.impl))
    for impl, obstacles in plan.obstacles:
        rows.append(("declined", f"{impl}: {join_reasons(obstacles)}"))
    rows += [("for nocopy", remedy) for remedy in _remedies(plan)]
    rows += [("strategy", _strategy_text(plan)), ("why", plan.why)]
    rows += [("adjusted", note) for note in adjustments(plan)]
    rows += _selection_rows(plan) + arithmetic_rows(plan)
    if steady := _deterministic_twin(plan):
        kernel, cost = f"row {steady['catalogue_id']}", steady["relative_time"] - 1
        text = f"{kernel if steady['catalogue_id'] is not None else steady['impl']}"
        rows.append(
            ("varies", f"from run to run; deterministic=True takes {text}, {cost:+.0%} in time")
        )
    rows.append(("evidence", plan.evidence.level))
    rows += [("", note) for note in plan.evidence.notes]
    count = len(plan.launches)
    rows.append(("launches", "known at run time" if plan.problem.has_runtime_dims else str(count)))
    rows += [("", _launch_text(launch)) for launch in plan.launches[:_LAUNCHES_IN_TEXT]]
    if count > _LAUNCHES_IN_TEXT:
        rows.append(("", f"and {count - _LAUNCHES_IN_TEXT} more"))
    rows += [("hazard", str(hazard)) for hazard in plan.hazards] or [("hazards", "none")]
    return aligned(rows)


def plan_json(plan: Plan) -> dict[str, Any]:
    return {
        "operands": {name: _desc_json(desc) for name, desc in plan.problem.operands().items()},
        "device": plan.device.name,
        "target": plan.target.name,
        "impl": plan.impl,
        "declined": plan.declined,
        "for_nocopy": _remedies(plan),
        "strategy": asdict(plan.strategy),
        "why": plan.why,
        "accumulator": str(plan.arithmetic.accumulator),
        "launch_count": len(plan.launches),
        "launches": [asdict(launch) for launch in plan.launches[:_LAUNCHES_IN_JSON]],
        "hazards": [asdict(hazard) for hazard in plan.hazards],
        "library": plan.device.library,
        "arithmetic": dict(arithmetic_rows(plan)),
        "varies": plan.varies,
        "deterministic": _deterministic_twin(plan),
        "adjusted": adjustments(plan),
        "evidence": asdict(plan.evidence),
        "selection": plan.selection and _selection_json(plan.selection),
    }


def _deterministic_twin(plan: Plan) -> dict[str, Any] | None:
    """For a plan whose bits vary, the library's other choice and its predicted time over this."""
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
    size = f"{device.eu_count} EUs, {device.hw_threads} threads"
    return f"{device.name} ({device.arch}, {size}), with {device.library}"


def _strategy_text(plan: Plan) -> str:
    strategy = plan.strategy
    owner = "thread" if strategy.kind == "tiled" else "work-item"
    text = (
        f"unroll {strategy.unroll_m}x{strategy.unroll_n}x{strategy.unroll_k} per {owner}, "
        f"{strategy.wg_m}x{strategy.wg_n} {owner}s per work-group"
    )
    staged = " and ".join(name for name, on in (("A", strategy.slm_a), ("B", strategy.slm_b)) if on)
    text += f", {staged} in local memory" * bool(staged)
    text += f", {strategy.split} split of k" * (strategy.split != "none")
    return text if strategy.catalogue_id is None else f"row {strategy.catalogue_id}: {text}"


def _selection_rows(plan: Plan) -> list[tuple[str, str]]:
    """oneDNN 3.13's ranking. Its scores are shown as times where they stand for one."""
    if plan.selection is None:
        return []
    cells = [
        (
            str(each.catalogue_id),
            each.tile,
            f"{each.score:,.0f}",
            "-" if each.microseconds is None else f"{each.microseconds:.4g}",
            each.verdict,
        )
        for each in plan.selection.rivals
    ]
    lines = table((">row", "tile-group", ">score", ">as us", "verdict"), cells)
    return [("" if index else "ranking", line) for index, line in enumerate(lines)]


def _selection_json(selection: Selection) -> dict[str, Any]:
    def finite(record: Rival | Selection) -> dict[str, Any]:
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
    return f"{', '.join(spans)}: gws {list(launch.gws)}, lws {list(launch.lws)}"
