"""Timings files: CSV with a problem, its benchdnn options and a time on each line."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from emugpu.devices.files import preset_spellings
from emugpu.devices.migrations import preset_from_format_1
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.benchdnn.case import read_case
from emugpu.formats.benchdnn.lowering import lower
from emugpu.formats.benchdnn.options import OPTIONS
from emugpu.formats.benchdnn.scope import exclusion
from emugpu.formats.text import read_text
from emugpu.problem.problem import Problem

_REQUIRED = ("problem", "ms")
_CHOICES = ("preset", "impl", "strategy")
_PRESET_IN_FORMAT_1 = "arithmetic"
_COLUMNS = (*_REQUIRED, *_CHOICES, _PRESET_IN_FORMAT_1, "note", *OPTIONS)
_NUMBER = re.compile(r"\+?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_SHORTEST_MS, _LONGEST_MS = 1e-6, 1e9
_MOST_BYTES = 2**25


@dataclass(frozen=True)
class Timing:
    """One measured time. `preset` names the device whose arithmetic was computed.

    An empty `preset`, `impl` or `strategy` means that the timed device chose its own.
    """

    dims: str
    options: Mapping[str, str]
    seconds: float = math.nan
    preset: str = ""
    impl: str = ""
    strategy: str = ""
    origin: str = field(default="", compare=False)  # the file and line, for messages

    @cached_property
    def problem(self) -> Problem:
        case = read_case(self.dims, self.options)
        if (excluded := exclusion(case)) is not None:
            raise InvalidProblem(excluded.cause)
        return lower(case).problem


def timings_text(timings: Sequence[Timing]) -> str:
    rows = [
        {"problem": each.dims, **each.options, "ms": f"{each.seconds * 1e3:.6g}"}
        | {name: getattr(each, name) for name in _CHOICES}
        for each in timings
    ]
    order = ("problem", *OPTIONS, *_CHOICES, "ms")
    used = [name for name in order if name in _REQUIRED or any(row.get(name) for row in rows)]
    text = io.StringIO()
    writer = csv.DictWriter(text, used, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def read_timings(path: Path) -> list[Timing]:
    text = read_text(path, _MOST_BYTES)
    timings: list[Timing] = []
    marks: set[str] = set()
    for origin, cells, delimiter in _records(text, str(path)):
        try:
            marks |= set(cells["ms"]) & {".", ","}
            if len(marks) > 1 or (delimiter == "," and "," in marks):
                raise InvalidProblem(
                    f"ms is {cells['ms']!r}, whose decimal mark is unclear; "
                    "write every time with a point and no thousands separator"
                )
            timings.append(_timing(cells, origin))
        except (InvalidProblem, Unsupported) as error:
            raise InvalidProblem(f"{origin}: {error}") from None
    return timings


def _records(text: str, file: str) -> Iterator[tuple[str, dict[str, str], str]]:
    """Each row's origin, cells and delimiter. The header is the first line to name `problem`."""
    lines = text.split("\n")
    pattern = re.compile(r'(^|[,;\t])[" ]*problem[" ]*([,;\t]|$)', re.IGNORECASE)
    found = next(((i, m) for i, line in enumerate(lines) if (m := pattern.search(line))), None)
    if found is None:
        raise InvalidProblem(f"{file}, line 1: expected text with a header such as problem,dt,ms")
    start, delimiter = found[0], found[1][1] or found[1][2] or ","
    rest = (f"{line}\n" for line in lines[start:])
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = [name.strip().lower() for name in next(reader)]
        _check_header([name for name in header if name], f"{file}, line {start + 1}")
        for row in reader:
            cells = [cell.strip() for cell in row]
            origin = f"{file}, line {start + reader.line_num}"
            if not any(cells) or cells[0].startswith("#") or [x.lower() for x in cells] == header:
                continue
            if any(cells[len(header) :]):
                raise InvalidProblem(f"{origin}: it has more cells than the header's {len(header)}")
            named = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
            yield origin, named, delimiter
    except csv.Error as error:
        raise InvalidProblem(f"{file}, line {start + reader.line_num}: {error}") from None


def _check_header(names: list[str], origin: str) -> None:
    for name in _REQUIRED:
        if name not in names:
            raise InvalidProblem(f"{origin}: the column {name!r} is missing")
    for name in names:
        if name not in _COLUMNS:
            raise InvalidProblem(
                f"{origin}: unknown column {name!r}; expected problem, ms, {', '.join(_CHOICES)}, "
                "note or a benchdnn option such as dt"
            )
        if names.count(name) > 1:
            raise InvalidProblem(f"{origin}: the column {name!r} appears twice")
    if {"preset", _PRESET_IN_FORMAT_1} <= set(names):
        raise InvalidProblem(f"{origin}: 'preset' replaces {_PRESET_IN_FORMAT_1!r}; keep one")


def _timing(cells: Mapping[str, str], origin: str) -> Timing:
    number = cells["ms"].replace(",", ".")
    if not _NUMBER.fullmatch(number) or not _SHORTEST_MS <= float(number) <= _LONGEST_MS:
        raise InvalidProblem(
            f"ms is {cells['ms']!r}; expected a number from {_SHORTEST_MS:g} to {_LONGEST_MS:g}"
        )
    options = {name: text for name, text in cells.items() if name in OPTIONS and text}
    choices = {name: cells.get(name, "") for name in _CHOICES}
    if _PRESET_IN_FORMAT_1 in cells:
        choices["preset"] = preset_from_format_1(cells[_PRESET_IN_FORMAT_1])
    timing = Timing(cells["problem"], options, float(number) / 1e3, origin=origin, **choices)
    if timing.preset not in ("", *preset_spellings()):
        raise InvalidProblem(f"{timing.preset!r} is not the name of a preset")
    if 0 in timing.problem.dst.shape:
        raise InvalidProblem("the result is empty, so there is nothing to time")
    return timing
