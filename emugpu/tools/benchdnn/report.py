"""Printing benchdnn's result, performance and summary lines, or JSON, as the cases finish."""

from __future__ import annotations

import json
import math
import sys
from collections import Counter
from typing import Any

from emugpu.formats.benchdnn.options import TAGS
from emugpu.formats.benchdnn.script import Job
from emugpu.formats.benchdnn.template import fill
from emugpu.tools.benchdnn.runner import CaseOutcome, Status, upstream_name
from emugpu.tools.benchdnn.timing import CaseTime

_COUNTED_AS = {
    Status.PASSED: ("passed",),
    Status.EXECUTED: ("passed",),
    Status.INITIALIZED: ("passed",),
    Status.SKIPPED: ("skipped",),
    Status.MISTRUSTED: ("mistrusted",),
    Status.UNIMPLEMENTED: ("unimplemented", "failed"),
    Status.INVALID_ARGUMENTS: ("invalid_arguments", "failed"),
    Status.FAILED: ("failed",),
    Status.LISTED: ("listed",),
}


class Summary:
    """Counts the outcomes. A subclass prints them."""

    def __init__(self, v2: bool) -> None:
        self.v2 = v2
        names = "tests passed skipped mistrusted unimplemented invalid_arguments failed listed"
        self.counts = dict.fromkeys(names.split(), 0)
        self.skipped: Counter[str] = Counter()

    def add(self, job: Job, outcome: CaseOutcome) -> None:
        counted = (
            () if self.v2 and outcome.status is Status.EXECUTED else _COUNTED_AS[outcome.status]
        )
        for name in ("tests", *counted):
            self.counts[name] += 1
        if outcome.status is Status.SKIPPED:
            self.skipped.update(outcome.notes)

    def finish(self, seconds: float) -> None:
        """Nothing is left to print."""


class TextReport(Summary):
    """Prints benchdnn's own lines to standard output, and explanations to standard error."""

    def __init__(self, v2: bool) -> None:
        super().__init__(v2)
        self._template: str | None = None
        self._least_ms = self._mean_ms = 0.0

    def add(self, job: Job, outcome: CaseOutcome) -> None:
        super().add(job, outcome)
        if job.controls.mode != "P" or outcome.timing is None:
            status = self._status(job, outcome)
            print(f"{job.number}:{status} __REPRO: {job}", flush=outcome.impl is not None)
        if outcome.timing is not None:
            self._print_timing(job, outcome, outcome.timing)
        notes = list(outcome.notes) if outcome.status is not Status.SKIPPED else []
        if job.controls.verbose:
            ran = [f"ran {outcome.impl}"] if outcome.impl else []
            notes = [*ran, *outcome.notes, *(f"hazard {hazard}" for hazard in outcome.hazards)]
        for note in notes:
            sys.stdout.flush()
            print(f"{job.number}: {note}", file=sys.stderr)

    def finish(self, seconds: float) -> None:
        sys.stdout.flush()
        for cause, count in self.skipped.most_common():
            print(f"skipped {count}: {cause}", file=sys.stderr)
        unknown = ("invalid_arguments",) if self.v2 else ()
        print(*(f"{name}:{count}" for name, count in self.counts.items() if name not in unknown))
        if self._template is not None:
            print(f"total perf: min(ms):{self._least_ms:g} avg(ms):{self._mean_ms:g}")
        if not self.v2:
            print(f"total: {seconds:.2f}s;")

    def _status(self, job: Job, outcome: CaseOutcome) -> str:
        if outcome.reason is not None:
            return f"SKIPPED ({outcome.reason.name if self.v2 else outcome.reason.value})"
        failed_in_v2 = self.v2 and outcome.status in (Status.FAILED, Status.INVALID_ARGUMENTS)
        if outcome.errors or failed_in_v2:
            return f"FAILED (errors:{outcome.errors} total:{math.prod(job.case.dims.dst)})"
        return outcome.status

    def _print_timing(self, job: Job, outcome: CaseOutcome, timing: CaseTime) -> None:
        if self._template != job.controls.template:
            self._template = job.controls.template
            print(f"Times are {timing.source}: {timing.device}")
            print(f"Output template: {self._template}")
        self._least_ms += timing.seconds[0] * 1e3
        self._mean_ms += timing.seconds[1] * 1e3
        case = job.case
        attributes = (f"--{k}={text}" for k, text in case.options.items() if k.startswith("attr-"))
        texts = {
            "engine": f"{timing.source}:{timing.device}".replace(",", ""),
            "impl": upstream_name(str(outcome.impl)),
            "name": case.dims.name,
            "prb": str(job),
            "idx": str(job.number),
            "driver": "matmul",
            "attr": " ".join(attributes),
            "cfg": "".join(case.types),
            **dict.fromkeys(("dt", "sdt"), ":".join(case.types)),
            **dict.fromkeys(("desc", "DESC"), case.dims.sizes),
            **{tag: case[tag] for tag in TAGS},
        }
        ops = 2 * case.dims.multiply_adds
        figures = timing.seconds, ops, timing.operand_bytes, timing.planning_seconds
        print(fill(self._template, texts, *figures), flush=True)


class JsonReport(Summary):
    """Prints one JSON document, with a line for each case."""

    def __init__(self, v2: bool) -> None:
        super().__init__(v2)
        print('{"cases": [', end="")

    def add(self, job: Job, outcome: CaseOutcome) -> None:
        entry: dict[str, Any] = {
            "index": job.number,
            "status": outcome.status,
            "reproducer": str(job),
            "name": job.case.dims.name,
            "impl": outcome.impl,
            "reason": outcome.reason and outcome.reason.value,
            "notes": outcome.notes,
            "errors": outcome.errors,
            "hazards": outcome.hazards,
        }
        if (timing := outcome.timing) is not None:
            times = dict(zip(("min", "mean", "max"), timing.seconds, strict=True))
            entry["time"] = {"source": timing.source, "device": timing.device, "seconds": times}
        print("," if self.counts["tests"] else "", json.dumps(entry), sep="\n", end="")
        super().add(job, outcome)

    def finish(self, seconds: float) -> None:
        totals = {"summary": self.counts, "skipped": self.skipped, "seconds": round(seconds, 3)}
        print(f"\n], {json.dumps(totals)[1:]}")
