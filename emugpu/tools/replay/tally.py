"""Tallying a verbose log. Memory grows with the distinct problems, never with the lines."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.verbose.lines import Execution, continued, read_record, records
from emugpu.formats.verbose.problems import SizedLater, read_call, sized
from emugpu.problem.problem import Problem

MAX_NAMED_LINES = 1000
MAX_CALL = 8192
MAX_DISTINCT = 100_000
_EXCERPT = 300
_MOST_WRAPS = 16
_MAY_BE_CUT = "the line ends without a time, so its last size may be cut short"


@dataclass
class Work:
    """The calls that did the same thing."""

    first_line: int
    calls: int = 0
    timed_calls: int = 0
    seconds: float = 0.0
    gpu_calls: int = 0  # those of the timed calls that ran on a GPU
    gpu_seconds: float = 0.0
    fastest: float = math.inf  # of the calls that were one product on a GPU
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


_Shares = list[tuple[Work, float]]
"""The work that a line stands for, each with its share of the line's time."""


@dataclass
class Tally:
    problems: dict[Problem | SizedLater, Work] = field(default_factory=dict)
    unsupported: dict[Refusal, Work] = field(default_factory=dict)
    other_primitives: dict[str, Work] = field(default_factory=dict)
    unreadable: int = 0
    unreadable_lines: list[UnreadableLine] = field(default_factory=list)
    records: int = 0
    _seen: dict[tuple[str, str, str], _Shares] = field(default_factory=dict, repr=False)

    def add(self, record: str, line: int, only_whole: bool = False) -> bool:
        """Count a record. With `only_whole`, leave one that may go on in the next line: False."""
        try:
            execution = read_record(record)
            if execution is None:
                return True
            seconds = execution.seconds
            if seconds is None and only_whole:
                return False
            shares = self._seen.get(execution[:3])
            if shares is None:
                shares = self._seen[execution[:3]] = self._shares(execution, line)
        except InvalidProblem as error:
            if only_whole:
                return False
            self.unreadable += 1
            if self.unreadable <= MAX_NAMED_LINES:
                reason, text = str(error)[:_EXCERPT], record.strip()[:_EXCERPT]
                self.unreadable_lines.append(UnreadableLine(line, reason, text))
            return True
        for work, share in shares:
            work.calls += 1
            if seconds is not None:
                work.timed_calls += 1
                work.seconds += seconds * share
                if execution.on_gpu:
                    work.gpu_calls += 1
                    work.gpu_seconds += seconds * share
                    if seconds < work.fastest and execution.is_gpu_gemm:
                        work.fastest = seconds
            elif execution.call and record.rstrip().endswith(execution.call):
                work.notes[_MAY_BE_CUT] = None
        return True

    def _shares(self, execution: Execution, line: int) -> _Shares:
        primitive, impl, call = execution[:3]
        if len(primitive) + len(impl) + len(call) > MAX_CALL:
            raise InvalidProblem(f"the call's fields are longer than {MAX_CALL} characters")
        if not call:
            return [(self.other_primitives.setdefault(primitive, Work(line)), 1.0)]
        try:
            problems, notes = read_call(primitive, call)
        except Unsupported as error:
            refusal = Refusal(f"{primitive},{call}", str(error))
            works, sizes = [self.unsupported.setdefault(refusal, Work(line))], [1]
        else:
            works = [self.problems.setdefault(problem, Work(line)) for problem in problems]
            sizes = [math.prod(x.dst.shape) * x.src.shape[-1] or 1 for x in map(sized, problems)]
            for work in works:
                work.notes.update(dict.fromkeys(notes))
        for work in works if impl else ():
            work.impls[impl] = None
        return [(work, size / sum(sizes)) for work, size in zip(works, sizes, strict=True)]


def tally_log(lines: Iterable[str]) -> Tally:
    """A record that a console or a person wrapped is joined again, if that makes it whole."""
    tally = Tally()
    cut, joined, first = None, "", 0
    for number, line in enumerate(lines, 1):
        found = records(line)
        if cut is not None:
            if not found and number - first <= _MOST_WRAPS:
                joined = continued(joined, line)
                cut = None if tally.add(joined, first, only_whole=True) else cut
                continue
            tally.add(cut, first)
            cut = None
        for record in found:
            tally.records += 1
            if not tally.add(record, number, only_whole=record is found[-1]):
                cut, joined, first = record, record, number
            if len(tally._seen) > MAX_DISTINCT:
                raise InvalidProblem(
                    f"by line {number} the log has more than {MAX_DISTINCT:,} different calls; "
                    "replay it in parts"
                )
    if cut is not None:
        tally.add(cut, first)
    return tally
