"""Tallying a verbose log. Memory grows with the distinct problems, never with the lines."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.verbose.lines import Execution, read_record, records
from emugpu.formats.verbose.problems import read_call
from emugpu.problem.problem import Problem

MAX_NAMED_LINES = 1000
_EXCERPT = 300


@dataclass
class Work:
    """The calls that did the same thing."""

    first_line: int
    calls: int = 0
    timed_calls: int = 0
    seconds: float = 0.0
    impls: dict[str, None] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)

    @property
    def logged_seconds(self) -> float | None:
        return self.seconds if self.timed_calls else None


class Refusal(NamedTuple):
    call: str
    reason: str


class UnreadableLine(NamedTuple):
    line: int
    reason: str
    text: str


@dataclass
class Tally:
    problems: dict[Problem, Work] = field(default_factory=dict)
    unsupported: dict[Refusal, Work] = field(default_factory=dict)
    other_primitives: dict[str, Work] = field(default_factory=dict)
    unreadable: int = 0
    unreadable_lines: list[UnreadableLine] = field(default_factory=list)
    records: int = 0


def tally_log(lines: Iterable[str]) -> Tally:
    tally = Tally()
    seen: dict[tuple[str, str, str], Work] = {}
    for number, line in enumerate(lines, 1):
        for record in records(line):
            tally.records += 1
            try:
                execution = read_record(record)
                if execution is None:
                    continue
                work = seen.get(execution[:3])
                if work is None:
                    work = seen[execution[:3]] = _work_of(execution, number, tally)
            except InvalidProblem as error:
                tally.unreadable += 1
                if tally.unreadable <= MAX_NAMED_LINES:
                    reason, text = str(error)[:_EXCERPT], record.strip()[:_EXCERPT]
                    tally.unreadable_lines.append(UnreadableLine(number, reason, text))
                continue
            work.calls += 1
            if execution.seconds is not None:
                work.timed_calls += 1
                work.seconds += execution.seconds
    return tally


def _work_of(execution: Execution, line: int, tally: Tally) -> Work:
    primitive, impl, call, _ = execution
    if not call:
        return tally.other_primitives.setdefault(primitive, Work(line))
    try:
        problem, notes = read_call(primitive, call)
    except Unsupported as error:
        work = tally.unsupported.setdefault(Refusal(f"{primitive},{call}", str(error)), Work(line))
    else:
        work = tally.problems.setdefault(problem, Work(line))
        work.notes.update(dict.fromkeys(notes))
    if impl:
        work.impls[impl] = None
    return work
