"""Each architecture's kernel strategies, and the selection tables, read from CSV files."""

from __future__ import annotations

import csv
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, NamedTuple

from emugpu.devices.architecture import DATA, architectures
from emugpu.devices.strategy import Strategy
from emugpu.problem.dtypes import DType
from emugpu.problem.gemm_desc import GemmDesc


class KernelKey(NamedTuple):
    arch: str
    family: str
    transa: bool
    transb: bool


@dataclass(frozen=True)
class StockKernel:
    """One kernel of the strategy tables: the problems that it is for, and its tiles."""

    arch: str
    family: str
    transa: bool
    transb: bool
    selectable: bool
    strategy: Strategy
    facts: Mapping[str, Any] = field(compare=False, repr=False)
    """The whole CSV row, with the instruction counts of the generated code."""

    @property
    def is_onednn(self) -> bool:
        """Whether it is one of oneDNN 2.3's own kernels."""
        return architectures()[self.arch].native_nocopy


@dataclass(frozen=True)
class SelectionRow:
    """A candidate kernel, with the sizes at which it is accepted at once or skipped."""

    strategy: Strategy
    accept_if_m_le: int
    accept_if_n_le: int
    skip_if_m_gt: int | None
    skip_if_n_gt: int | None


def vector_family(accumulator: DType) -> str:
    """The tables' name for vector-unit kernels with this accumulator: f32, f16 or int8."""
    return "int8" if accumulator == DType.S32 else str(accumulator)


def kernel_key(arch: str, gemm: GemmDesc, accumulator: DType) -> KernelKey:
    return KernelKey(arch, vector_family(accumulator), gemm.transa, gemm.transb)


@cache
def stock_kernels() -> tuple[StockKernel, ...]:
    names = [field.name for field in fields(Strategy)]
    return tuple(
        StockKernel(
            *_key(row),
            selectable=bool(row["selectable"]),
            strategy=Strategy(**{name: row[name] for name in names if name in row}),
            facts=row,
        )
        for row in _rows("strategies")
    )


@cache
def stock_kernels_for(key: KernelKey) -> tuple[StockKernel, ...]:
    return tuple(r for r in stock_kernels() if (r.arch, r.family, r.transa, r.transb) == key)


@cache
def candidates(key: KernelKey) -> tuple[SelectionRow, ...]:
    """The selection table's rows in the order in which they are tried."""
    rows = sorted(
        (row for row in _rows("selection") if _key(row) == key), key=lambda row: row["position"]
    )
    return tuple(
        SelectionRow(
            _named_strategy(key, row),
            row["accept_if_m_le"] or 0,
            row["accept_if_n_le"] or 0,
            row["skip_if_m_gt"],
            row["skip_if_n_gt"],
        )
        for row in rows
    )


def _named_strategy(key: KernelKey, row: Mapping[str, Any]) -> Strategy:
    """The strategy with a selection row's tile size, and its work-group size if it gives one."""
    names = [name for name in ("unroll_m", "unroll_n", "wg_m", "wg_n") if name in row]
    strategies = (entry.strategy for entry in stock_kernels_for(key))
    return next(s for s in strategies if all(getattr(s, name) == row[name] for name in names))


def _key(row: Mapping[str, Any]) -> KernelKey:
    return KernelKey(row["arch"], row["family"], bool(row["transa"]), bool(row["transb"]))


def _rows(folder: str) -> Iterator[dict[str, Any]]:
    """The rows of a folder's CSV files. A row without transa and transb applies to all layouts."""
    for file in sorted((DATA / folder).glob("*.csv")):
        for row in csv.DictReader(file.read_text(encoding="utf-8").splitlines()):
            read = {
                name: int(text) if text.isdigit() else text or None for name, text in row.items()
            }
            if "transa" in read:
                yield read
            else:
                yield from (read | {"transa": a, "transb": b} for a in (0, 1) for b in (0, 1))
