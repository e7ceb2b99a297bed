"""A plan as text for people, and as JSON for programs."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from emugpu.devices.device import Device
from emugpu.devices.strategy import TILED_ORDERS
from emugpu.plans.arithmetic import Step
from emugpu.plans.launches import Launch
from emugpu.plans.obstacles import join_reasons
from emugpu.plans.plan import Plan
from emugpu.problem.tags import RUNTIME
from emugpu.problem.tensor import TensorDesc, format_shape

_LAUNCHES_IN_TEXT = 4
_LAUNCHES_IN_JSON = 1024


def aligned(rows: list[tuple[str, str]]) -> str:
    """Labelled lines, as every report prints them."""
    return "\n".join(f"{name:<11} {text}" for name, text in rows)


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
    rows.append(("arithmetic", _arithmetic_text(plan)))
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
    }


def _remedies(plan: Plan) -> list[str]:
    return [obstacle.remedy for obstacle in dict(plan.obstacles).get("nocopy", ())]


def _desc_json(desc: TensorDesc) -> dict[str, Any]:
    def known(values: tuple[int, ...]) -> list[int | None]:
        return [None if value == RUNTIME else value for value in values]

    return {"shape": known(desc.shape), "dtype": str(desc.type), "strides": known(desc.strides)}


def _device_text(device: Device) -> str:
    return f"{device.name} ({device.arch}, {device.eu_count} EUs, {device.hw_threads} threads)"


def _strategy_text(plan: Plan) -> str:
    strategy = plan.strategy
    owner = "thread" if strategy.loop_order in TILED_ORDERS else "work-item"
    text = (
        f"unroll {strategy.unroll_m}x{strategy.unroll_n}x{strategy.unroll_k} per {owner}, "
        f"{strategy.wg_m}x{strategy.wg_n} {owner}s per work-group"
    )
    staged = " and ".join(name for name, on in (("A", strategy.slm_a), ("B", strategy.slm_b)) if on)
    return f"{text}, {staged} in local memory" if staged else text


def _arithmetic_text(plan: Plan) -> str:
    arithmetic = plan.arithmetic
    one_block = arithmetic.block_k >= plan.gemm.k
    blocks = "all of k" if one_block else f"k blocks of {arithmetic.block_k}"
    parts = [f"{arithmetic.accumulator} sum over {blocks}"]
    if arithmetic.start:
        parts[0] += f", starting from the {arithmetic.start}"
    parts += [_step_text(step, one_block) for step in arithmetic.steps]
    return "; ".join([*parts, f"store as {plan.gemm.c_type}"])


def _step_text(step: Step, one_block: bool) -> str:
    numbers = (step.alpha, step.beta) if step.beta else (step.alpha,) if step.alpha else ()
    arguments = [step.operand] if step.operand else []
    arguments += [f"{number:g}" for number in numbers]
    text = f"{step.op}({', '.join(arguments)})" if arguments else step.op
    if one_block or step.blocks == "all":
        return text
    return f"{text} in {'later blocks' if step.blocks == 'later' else f'the {step.blocks} block'}"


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
