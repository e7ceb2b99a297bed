"""A work-group's local (shared) memory, which checks and counts every access."""

from __future__ import annotations

import numpy as np

from emugpu.backends.checked.global_memory import AccessError
from emugpu.plans.counts import Counts
from emugpu.problem.dtypes import DType


class LocalPanel:
    """A `depth` by `width` buffer in local memory, for a k panel of A or B or for a tile's sums.

    Between two barriers, threads run in no fixed order. So if one thread writes a row and another
    reads or writes it, that is a race, whichever of them the simulation ran first.
    """

    def __init__(self, name: str, depth: int, width: int, type_: DType, counts: Counts) -> None:
        self._name, self._type, self._counts = name, type_, counts
        self._words = np.zeros((depth, width), np.float32)
        self._filled: set[int] = set()
        self._writes: list[tuple[int, range]] = []  # (thread, rows) since the last barrier
        self._reads: list[tuple[int, range]] = []

    def write(self, thread: int, share: slice, words: np.ndarray) -> None:
        rows = range(share.start, share.stop)
        self._require_inside(rows, words.shape[1])
        self._require_no_race(thread, "writes", rows, self._writes, "writes")
        self._require_no_race(thread, "writes", rows, self._reads, "reads")
        self._writes.append((thread, rows))
        self._filled.update(rows)
        self._counts.slm_bytes_written += self._type.bytes_of(words.size)
        self._words[share, : words.shape[1]] = words

    def read(self, thread: int, depth: int, width: int) -> np.ndarray:
        self._require_inside(range(depth), width)
        self._require_no_race(thread, "reads", range(depth), self._writes, "writes")
        self._reads.append((thread, range(depth)))
        self._counts.slm_bytes_read += self._type.bytes_of(depth * width)
        return self._words[:depth, :width]

    def pass_barrier(self) -> None:
        """Check that every row that was read has been written, and forget the accesses so far."""
        for thread, rows in self._reads:
            if not self._filled.issuperset(rows):
                raise AccessError(f"thread {thread} reads a part of {self._name} that nobody wrote")
        self._writes.clear()
        self._reads.clear()

    def _require_inside(self, rows: range, width: int) -> None:
        if rows.stop > len(self._words) or width > self._words.shape[1]:
            raise AccessError(f"out of bounds: {self._name} is only {self._words.shape}")

    def _require_no_race(
        self, thread: int, access: str, rows: range, others: list[tuple[int, range]], theirs: str
    ) -> None:
        for other, span in others:
            if other != thread and max(rows.start, span.start) < min(rows.stop, span.stop):
                raise AccessError(
                    f"race: it {access} {self._name}, which thread {other} {theirs} "
                    "with no barrier between them"
                )
