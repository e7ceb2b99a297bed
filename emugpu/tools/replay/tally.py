"""Counting a verbose log's calls. Memory grows with the distinct problems, not with the lines."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.verbose.lines import Execution, continued, read_record, records
from emugpu.formats.verbose.problems import RuntimeSizedProblem, read_call, sized
from emugpu.problem.problem import Problem

MAX_NAMED_LINES = 1000
MAX_CALL = 8192
MAX_DISTINCT = 100_000
_EXCERPT = 300
_MOST_WRAPS = 16
_MAY_BE_TRUNCATED = "the line ends without a time, so its last size may be cut short"


@dataclass
class CallGroup:
    """The count and the logged times of a group of identical calls."""

    first_line: int
    calls: int = 0
    timed_calls: int = 0
    seconds: float = 0.0
    gpu_calls: int = 0  # those of the timed calls that ran on a GPU
    gpu_seconds: float = 0.0
    fastest: float = math.inf  # the least time of a call that was a single GEMM on a GPU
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


_Shares = list[tuple[CallGroup, float]]
"""The groups that a log line counts towards, each with its share of the line's time."""


@dataclass
class Tally:
    problems: dict[Problem | RuntimeSizedProblem, CallGroup] = field(default_factory=dict)
    unsupported: dict[Refusal, CallGroup] = field(default_factory=dict)
    other_primitives: dict[str, CallGroup] = field(default_factory=dict)
    unreadable: int = 0
    unreadable_lines: list[UnreadableLine] = field(default_factory=list)
    records: int = 0
    _seen: dict[tuple[str, str, str], _Shares] = field(default_factory=dict, repr=False)

    def add(self, record: str, line: int, only_whole: bool = False) -> bool:
        """Count a record, and return True.

        With `only_whole`, a record that may continue on the next line is not counted, and False is
        returned.
        """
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
        for group, share in shares:
            group.calls += 1
            if seconds is not None:
                group.timed_calls += 1
                group.seconds += seconds * share
                if execution.on_gpu:
                    group.gpu_calls += 1
                    group.gpu_seconds += seconds * share
                    if seconds < group.fastest and execution.is_gpu_gemm:
                        group.fastest = seconds
            elif execution.call and record.rstrip().endswith(execution.call):
                group.notes[_MAY_BE_TRUNCATED] = None
        return True

    def _shares(self, execution: Execution, line: int) -> _Shares:
        primitive, impl, call = execution[:3]
        if len(primitive) + len(impl) + len(call) > MAX_CALL:
            raise InvalidProblem(f"the call's fields are longer than {MAX_CALL} characters")
        if not call:
            return [(self.other_primitives.setdefault(primitive, CallGroup(line)), 1.0)]
        try:
            problems, notes = read_call(primitive, call)
        except Unsupported as error:
            refusal = Refusal(f"{primitive},{call}", str(error))
            groups, sizes = [self.unsupported.setdefault(refusal, CallGroup(line))], [1]
        else:
            groups = [self.problems.setdefault(problem, CallGroup(line)) for problem in problems]
            sizes = [math.prod(x.dst.shape) * x.src.shape[-1] or 1 for x in map(sized, problems)]
            for group in groups:
                group.notes.update(dict.fromkeys(notes))
        for group in groups if impl else ():
            group.impls[impl] = None
        return [(group, size / sum(sizes)) for group, size in zip(groups, sizes, strict=True)]


def tally_log(lines: Iterable[str]) -> Tally:
    """Count a log's calls. A record that was wrapped over several lines is joined again."""
    tally = Tally()
    unfinished, joined, first = None, "", 0
    for number, line in enumerate(lines, 1):
        found = records(line)
        if unfinished is not None:
            if not found and number - first <= _MOST_WRAPS:
                joined = continued(joined, line)
                unfinished = None if tally.add(joined, first, only_whole=True) else unfinished
                continue
            tally.add(unfinished, first)
            unfinished = None
        for record in found:
            tally.records += 1
            if not tally.add(record, number, only_whole=record is found[-1]):
                unfinished, joined, first = record, record, number
            if len(tally._seen) > MAX_DISTINCT:
                raise InvalidProblem(
                    f"by line {number} the log has more than {MAX_DISTINCT:,} different calls; "
                    "replay it in parts"
                )
    if unfinished is not None:
        tally.add(unfinished, first)
    return tally
