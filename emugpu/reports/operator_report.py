"""The part of a profile that covers PyTorch and Triton: as data, as a summary and as HTML."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from emugpu.model.breakdown import plain_name
from emugpu.plans.evidence import EvidenceLevel
from emugpu.problem.tensor import format_shape
from emugpu.quantities import counted, duration
from emugpu.reports.markup import Content, Markup, html_table, tag
from emugpu.reports.operator_journal import read_entries
from emugpu.reports.table import table

Entry = dict[str, Any]

# Each list of the JSON, with its heading and how a sentence counts its calls.
_SECTIONS = {
    "products": ("Products", "product", "s"),
    "attention": ("Attention", "attention call", "s"),
    "triton_kernels": ("Triton kernels", "Triton launch", "es"),
    "operators": ("Other operators", "other operator", "s"),
    "missed": ("Missed operators", "missed operator", "s"),
}
_TIMED = ("products", "attention", "triton_kernels")
_MOST_ROWS, _SUMMARY_ROWS, _SUMMARY_NAME = 200, 5, 40


def pattern_of(name: str) -> str:
    """The name with a * for each number in its path."""
    return re.sub(r"(?<=\.)\d+(?=\.| |$)", "*", name)


def operator_report(journal: Path, only_products: bool) -> dict[str, Any] | None:
    """None if no operator ran on the virtual GPU. docs/reference/profile.md lists the fields."""
    entries = sorted(read_entries(journal), key=lambda x: (-x["seconds"], -x["calls"]))
    if not entries:
        return None
    sections: dict[str, Any] = {name: [] for name in _SECTIONS}
    for entry in entries:
        sections[name := entry.pop("section")].append(entry)
        if name not in _TIMED:
            del entry["seconds"]
    return {
        "exact": not only_products and not any(_causes(sections).values()),
        "only_products": only_products,
        "seconds": sum(x["seconds"] for name in _TIMED for x in sections[name]),
        **sections,
    }


def _emulated(part: dict[str, Any]) -> list[Entry]:
    return [x for name in _SECTIONS if name != "missed" for x in part[name]]


def _calls(entries: Sequence[Entry]) -> int:
    return sum(x["calls"] for x in entries)


def _causes(part: dict[str, Any]) -> dict[str, int]:
    emulated = _emulated(part)
    return {
        "missed": _calls(part["missed"]),
        "not measured": _calls([x for x in emulated if x["evidence"]["level"] != "measured"]),
        "not repeatable on the GPU": _calls([x for x in emulated if x["varies"]]),
    }


def what_ran(part: dict[str, Any]) -> str:
    counts = ((_calls(part[name]), noun, plural) for name, (_, noun, plural) in _SECTIONS.items())
    return ", ".join(counted(*each) for each in counts if each[0])


def verdict(part: dict[str, Any]) -> str:
    if part["exact"]:
        return "exact: every operator has the GPU's measured bits"
    causes = [f"{counted(n, 'call')} {cause}" for cause, n in _causes(part).items() if n]
    causes += ["only products are emulated on this GPU"] * part["only_products"]
    return f"not known to be exact: {', '.join(causes)}"


def _grouped(entries: Sequence[Entry], *fields: str) -> list[list[Entry]]:
    """Entries that agree in the fields, but for numbers in a layer's name. The longest first."""
    groups: dict[object, list[Entry]] = {}
    for x in entries:
        key = tuple(_layer(x) if field == "name" else str(x[field]) for field in fields)
        groups.setdefault(key, []).append(x)
    return sorted(groups.values(), key=lambda same: (-_seconds(same), -_calls(same)))


def _layer(entry: Entry) -> str:
    return pattern_of(re.sub(r"#\d+", "", entry["name"]))


def _seconds(entries: Sequence[Entry]) -> float:
    return float(sum(x.get("seconds", 0.0) for x in entries))


def _limit(entries: Sequence[Entry]) -> str:
    seconds: Counter[str] = Counter()
    for x in entries:
        seconds["a reference kernel" if x["slow_because"] else x["limit"]] += x["seconds"]
    return plain_name(seconds.most_common(1)[0][0])


def _weakest(entries: Sequence[Entry]) -> str:
    level: str = max((x["evidence"]["level"] for x in entries), key=get_args(EvidenceLevel).index)
    return level + ", varies" * any(x["varies"] for x in entries)


def _some(texts: Sequence[str], most: int = 1) -> str:
    distinct = list(dict.fromkeys(texts))
    return ", ".join(distinct[:most]) + f" and {len(distinct) - most:,} more" * (
        len(distinct) > most
    )


def summary_lines(part: dict[str, Any]) -> list[str]:
    groups = _grouped([x for name in _TIMED for x in part[name]], "op", "dtype")
    rows = [
        [
            op if len(op := same[0]["op"]) <= _SUMMARY_NAME else f"{op[:_SUMMARY_NAME]}...",
            same[0]["dtype"] or "(Triton)",
            f"{_calls(same):,}",
            duration(_seconds(same)),
            _limit(same),
            _weakest(same),
        ]
        for same in groups[:_SUMMARY_ROWS]
    ]
    lines = table(["operator", "type", ">calls", ">time", "limit", "bits"], rows) if rows else []
    if (rest := len(groups) - len(rows)) > 0:
        lines.append(f"and {counted(rest, 'more operator')}")
    if missed := [same[0]["op"] for same in _grouped(part["missed"], "op")]:
        lines.append(f"missed: {_some(missed, _SUMMARY_ROWS)}")
    return [*lines, verdict(part)]


def page_sections(part: dict[str, Any]) -> Iterator[Content]:
    for name, (heading, _, _) in _SECTIONS.items():
        if entries := part[name]:
            yield tag("h2", heading)
            if name in _TIMED:
                yield _timed_table(entries, part["seconds"], name == "triton_kernels")
            elif name == "missed":
                yield _listing(_grouped(entries, "op", "reason"), "Why", lambda x: x[0]["reason"])
            else:
                yield _listing(_grouped(entries, "op"), "Bits", _weakest)
    remarks = [x | {"text": text} for x in _emulated(part) for text in _remarks(x)]
    if remarks:
        yield tag("h2", "Doubts and hazards")
        yield _listing(_grouped(remarks, "op", "text"), "Remark", lambda same: same[0]["text"])


def _remarks(entry: Entry) -> Iterator[str]:
    yield from entry["evidence"]["notes"]
    if entry["varies"]:
        yield f"varies on the GPU: {entry['varies']}"
    if entry.get("slow_because"):
        yield f"slow: {entry['slow_because']}"
    for hazard in entry.get("hazards", ()):
        yield f"hazard {hazard['name']}: {hazard['description']}"


def _first_rows(header: Sequence[str], rows: Sequence[Sequence[Content]]) -> Iterator[Markup]:
    if len(rows) > _MOST_ROWS:
        text = f"These are the first {_MOST_ROWS} of {len(rows):,} rows. The JSON has them all."
        yield tag("p", text, class_="note")
    yield html_table(header, rows[:_MOST_ROWS], "operators")


def _timed_table(entries: Sequence[Entry], total: float, is_triton: bool) -> Content:
    header = ["Layer", "Kernel", "Grid"] if is_triton else ["Layer", "Operator", "Shapes"]
    header += [">Time", ">Share", ">Calls", "Bits"]
    header += [] if is_triton else ["Type", "Kernel", "Limit"]
    rows = [
        [
            _layer(same[0]),
            same[0]["op"],
            _some([":".join(map(format_shape, x["shapes"])) for x in same]),
            duration(_seconds(same)),
            f"{_seconds(same) / total:.1%}" if total else "-",
            f"{_calls(same):,}",
            _weakest(same),
            same[0]["dtype"],
            _some([x["impl"] for x in same]),
            _limit(same),
        ][: len(header)]
        for same in _grouped(entries, "name", "op", "dtype")
    ]
    return _first_rows(header, rows)


def _listing(
    groups: Sequence[list[Entry]], title: str, text_of: Callable[[list[Entry]], str]
) -> Content:
    rows = [
        [same[0]["op"], f"{_calls(same):,}", _some([_layer(x) for x in same]), text_of(same)]
        for same in groups
    ]
    return _first_rows(["Operator", ">Calls", "Layers", title], rows)
