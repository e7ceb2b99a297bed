"""A predicted timeline in the JSON trace format that Perfetto opens."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from emugpu.model.timeline import timeline
from emugpu.planning.prediction import call_of
from emugpu.plans.plan import Plan
from emugpu.reports.prediction_report import trust

_QUEUE = 1  # the process id of the launches' track; the subslices take the next ids


def trace_json(plan: Plan) -> dict[str, Any]:
    return {"displayTimeUnit": "ns", "traceEvents": list(_events(plan))}


def _events(plan: Plan) -> Iterator[dict[str, Any]]:
    device = plan.target
    yield from _process(_QUEUE, f"{plan.problem} on {device.name}: predicted, {trust(plan)}")
    tracks: dict[tuple[int, int], int] = {}
    subslices: dict[int, str] = {}
    for number, (work, start, seconds, groups) in enumerate(timeline(call_of(plan))):
        launch, eus = work.launch, work.occupancy.eus
        block = {name: getattr(launch, name) for name in ("start_m", "start_n", "start_k", "gws")}
        yield _slice(f"launch {number}", _QUEUE, _QUEUE, start, seconds, block)
        for span in groups:
            process = _QUEUE + 1 + span.subslice
            if process not in subslices:
                first, end = round(span.subslice * eus), round((span.subslice + 1) * eus)
                subslices[process] = f"EUs {first} to {end - 1}"
            # Thread ids share one space with each other and with process ids.
            unused = _QUEUE + 1 + work.occupancy.subslices + len(tracks)
            track = tracks.setdefault((process, span.slot), unused)
            details = {"launch": number, "group": span.group}
            yield _slice(f"wave {span.wave}", process, track, span.start, span.seconds, details)
    for process, name in subslices.items():
        yield from _process(process, name)
    for (process, slot), track in tracks.items():
        name = f"work-group slot {slot}"
        yield {
            "ph": "M",
            "name": "thread_name",
            "pid": process,
            "tid": track,
            "args": {"name": name},
        }


def _process(process: int, name: str) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}
    yield {"ph": "M", "name": "process_sort_index", "pid": process, "args": {"sort_index": process}}


def _slice(
    name: str, process: int, track: int, start: float, seconds: float, details: dict[str, Any]
) -> dict[str, Any]:
    # Viewers count nanoseconds, and drop a slice that overlaps its neighbour by one.
    begin, end = round(start * 1e9), round((start + seconds) * 1e9)
    times = {"ts": begin / 1e3, "dur": max(0, end - begin - 1) / 1e3}
    return {"ph": "X", "name": name, "pid": process, "tid": track, **times, "args": details}
