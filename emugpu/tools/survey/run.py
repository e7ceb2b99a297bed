"""Taking a survey: each shape's kernel, and then each kernel's order. It can be resumed."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from emugpu.devices.kernel_order import KernelOrder
from emugpu.devices.survey_shape import Choice, Shape
from emugpu.errors import InvalidProblem
from emugpu.tools.survey.fit import kernel_uses
from emugpu.tools.survey.record import Design, KernelUse, Record, read_record, write_record
from emugpu.tools.survey.shapes import as_shape

Samples = list[tuple[Shape, int]]
"""Shapes that run one kernel, each with its number of partitions."""

Progress = Callable[[Sequence[Any], str], Iterable[Any]]

_SHAPES_PER_TASK = 4096
_SECONDS_BETWEEN_SAVES = 10
_SAMPLES, _SAMPLE_ELEMENTS = 5, 2**21


class Card(Protocol):
    """Each method answers its tasks in their order."""

    def choices(self, tables: Sequence[np.ndarray]) -> Iterator[list[Choice]]: ...
    def orders(self, tasks: Sequence[tuple[str, Samples]]) -> Iterator[KernelOrder | None]: ...


def open_record(design: Design, path: Path) -> Record:
    """The record at `path`, or a new one if there is none."""
    if not path.exists():
        return Record(design)
    record = read_record(path)
    for name in ("card", "software", "unit", "types", "random_shapes", "seed", "listed"):
        if getattr(record.design, name) != getattr(design, name):
            raise InvalidProblem(
                f"{path} is a survey with another value of {name!r}; "
                "delete it, or choose another output"
            )
    return record


def take_survey(record: Record, path: Path, card: Card, progress: Progress) -> None:
    """Complete the record, and keep it at `path`, also if the survey is interrupted."""
    with _saving(record, path) as save_now_and_then:
        table = record.design.shapes.table
        starts = range(len(record.numbers), len(table), _SHAPES_PER_TASK)
        tables = [table[start : start + _SHAPES_PER_TASK] for start in starts]
        for _, found in zip(progress(tables, "finding kernels"), card.choices(tables), strict=True):
            record.extend(found)
            save_now_and_then()

        tasks = {use: x for use, x in _samples(record).items() if not record.orders.get(use)}
        orders = card.orders([(use.kernel, samples) for use, samples in tasks.items()])
        for use, order in zip(progress(list(tasks), "confirming orders"), orders, strict=True):
            record.orders[use] = order
            save_now_and_then()


@contextmanager
def _saving(record: Record, path: Path) -> Iterator[Callable[[], None]]:
    write_record(record, path, is_final=False)  # so that a bad path fails before any work
    saved, is_final = time.monotonic(), False

    def save_now_and_then() -> None:
        nonlocal saved
        if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
            write_record(record, path, is_final=False)
            saved = time.monotonic()

    try:
        yield save_now_and_then
        is_final = True
    finally:
        write_record(record, path, is_final)


def _samples(record: Record) -> dict[KernelUse, Samples]:
    """For each use of a kernel, a few small shapes with split-K and a few without."""
    uses, places = kernel_uses(record)
    keys = [(use, parts > 1) for use, parts in uses]
    distinct = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    groups = np.array([distinct[key] for key in keys])[places]
    table = record.design.shapes.table
    by_group = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    found: dict[KernelUse, Samples] = {}
    for (use, _), rows in zip(distinct, by_group, strict=True):
        picked = rows[_small_and_varied(table[rows])]
        samples = [(as_shape(table[row].tolist()), uses[places[row]][1]) for row in picked]
        found.setdefault(use, []).extend(samples)
    return found


def _small_and_varied(table: np.ndarray) -> np.ndarray:
    """The places of a few small shapes, from a middling k to the longest."""
    batch, m, k, n = table[:, 3:].T.astype(np.int64)
    elements = batch * (m * k + k * n + m * n)
    rows = np.flatnonzero(elements <= max(4 * elements.min(), _SAMPLE_ELEMENTS))
    # One shape for each k, so that the grid's few round sizes do not crowd out the awkward ones.
    rows = rows[np.unique(k[rows], return_index=True)[1]]
    spread = np.linspace(len(rows) // 8, len(rows) - 1, _SAMPLES).astype(int)
    return np.asarray(rows[np.unique(spread)])
