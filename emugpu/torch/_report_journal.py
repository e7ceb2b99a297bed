"""Copies every reported call of this process into the journal of `emugpu exec --report`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

from emugpu.reports.operator_journal import OperatorJournal
from emugpu.torch._report import Layer, Missed, Operator, Report, call_observers

_SECTIONS = {"attention": "attention", "triton": "triton_kernels"}
_NOT_DESCRIBED = ("calls", "predicted_seconds", "error", "relative_error")
_OTHER_BLOCK = "it ran in an `emulate` block for another device, or for only products"


def keep_journal(own: Report, folder: Path) -> None:
    """`own` is the process's report. The program's `emulate` blocks have others."""
    journal = OperatorJournal(folder)

    def note(report: Report, entry: Layer | Operator | Missed, seconds: float) -> None:
        is_alike = report.device == own.device and report.only_products == own.only_products
        journal.add(entry, _described if is_alike else _described_as_missed, seconds)

    call_observers.append(note)


def _described(entry: Layer | Operator | Missed) -> dict[str, Any]:
    if isinstance(entry, Layer):
        section = _SECTIONS.get(entry.kind, "products")
    else:
        section = "missed" if isinstance(entry, Missed) else "operators"
    fields = {name: x for name, x in asdict(entry).items() if name not in _NOT_DESCRIBED}
    return {"section": section, **fields}


def _described_as_missed(entry: Layer | Operator | Missed) -> dict[str, Any]:
    return _described(Missed(entry.name, entry.op, _OTHER_BLOCK))
