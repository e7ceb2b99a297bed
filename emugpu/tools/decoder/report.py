"""Estimates for one model, device beside device, as text and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from emugpu.reports.plan_report import aligned
from emugpu.reports.prediction_report import duration
from emugpu.reports.table import printable, table
from emugpu.tools.decoder.estimate import LAUNCHES, Estimate, PassTime
from emugpu.tools.decoder.workload import Quantization, Workload

_SCOPE = "times are those of transformers' own operators under a CUDA graph, or its like"


def report_json(
    work: Workload, quantization: Quantization | None, estimates: Sequence[Estimate]
) -> dict[str, Any]:
    return {
        "model": work.name,
        "parameters": work.parameters,
        "dtype": str(work.type),
        "quantization": quantization and str(quantization),
        "batch": work.batch,
        "prompt": work.prompt,
        "generate": work.generate,
        "predictions": [_estimate_json(each) for each in estimates],
        "notes": [*work.notes, _SCOPE],
    }


def _estimate_json(estimate: Estimate) -> dict[str, Any]:
    return {
        "device": estimate.device.name,
        "prefill_seconds": estimate.prefill.seconds,
        "decode_seconds": estimate.decode.seconds,
        "tokens_per_second": estimate.tokens_per_second,
        "fits": estimate.fits,
        "limit": estimate.decode.limit,
        "prefill_limit": estimate.prefill.limit,
        "weights_bytes": estimate.weights,
        "cache_bytes": estimate.cache,
        "activations_bytes": estimate.activations,
        "memory_bytes": estimate.memory,
        "calibrated": estimate.is_calibrated,
        "prefill": _kinds_json(estimate.prefill),
        "decode": _kinds_json(estimate.decode),
        "notes": list(estimate.notes),
    }


def _kinds_json(time: PassTime) -> list[dict[str, Any]]:
    return [
        {"kind": kind, "estimated": is_estimated, "seconds": part.seconds, "limit": part.limit}
        for (kind, is_estimated), part in time.by_kind().items()
    ]


def report_text(
    work: Workload, quantization: Quantization | None, estimates: Sequence[Estimate]
) -> str:
    first = estimates[0]
    weights = f"{work.type}" + (f", with linear layers in {quantization}" if quantization else "")
    heading = [
        ("model", f"{work.name}, {work.parameters / 1e9:.3g} billion parameters"),
        ("weights", f"{_gib(first.weights)}: {weights}"),
        (
            "cache",
            f"{_gib(first.cache)}: batch {work.batch}, {work.prompt} + {work.generate} tokens",
        ),
    ]
    header = ["device", ">prefill", "limit", ">tokens/s", "limit", "fits", "products' times"]
    summary = [
        [
            *(x.device.name, duration(x.prefill.seconds), x.prefill.limit),
            *(f"{x.tokens_per_second:.4g}", x.decode.limit),
            f"{'yes' if x.fits else 'NO'}, {_gib(x.needed)} of {_gib(x.memory)}",
            "calibrated" if x.is_calibrated else "uncalibrated",
        ]
        for x in estimates
    ]
    sections = [
        aligned(heading).splitlines(),
        table(header, summary),
        _kinds_table("prefill", [x.prefill for x in estimates], estimates),
        _kinds_table("one decoding step", [x.decode for x in estimates], estimates),
        [
            *(printable(f"{x.device.name}: {note}") for x in estimates for note in x.notes),
            *(f"note: {note}" for note in (*work.notes, _SCOPE)),
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections)


def _kinds_table(title: str, times: list[PassTime], estimates: Sequence[Estimate]) -> list[str]:
    header = [
        title,
        *(y for x in estimates for y in (f">{printable(x.device.name)}", ">share", "limit")),
    ]
    kinds = [time.by_kind() for time in times]
    rows = []
    for kind, is_estimated in kinds[0]:
        note = (
            f", {times[0].kernels:,} kernels" if kind == LAUNCHES else " (estimated)" * is_estimated
        )
        rows.append([kind + note])
        for time, parts in zip(times, kinds, strict=True):
            part = parts[kind, is_estimated]
            rows[-1] += [duration(part.seconds), f"{part.seconds / time.seconds:.0%}", part.limit]
    rows.append(["total", *(y for x in times for y in (duration(x.seconds), "", x.limit))])
    return table(header, rows)


def _gib(size: int) -> str:
    return f"{size / 2**30:.4g} GiB"
