"""A work-group's local memory, which examines and counts every access."""

from __future__ import annotations

import numpy as np

from emugpu.backends.checked.memory import Fault
from emugpu.plans.counts import Counts
from emugpu.problem.dtypes import DType


class LocalPanel:
    """Local memory for `depth` terms of `width` rows of A or columns of B, or for a tile's sums.

    Threads run in no fixed order between two barriers. So a term that one thread writes there,
    and another reads or writes, is a race, whichever of them happened to go first here.
    """

    def __init__(self, name: str, depth: int, width: int, type_: DType, counts: Counts) -> None:
        self._name, self._type, self._counts = name, type_, counts
        self._words = np.zeros((depth, width), np.float32)
        self._filled: set[int] = set()
        self._writes: list[tuple[int, range]] = []  # since the last barrier: thread and terms
        self._reads: list[tuple[int, range]] = []

    def write(self, thread: int, share: slice, words: np.ndarray) -> None:
        terms = range(share.start, share.stop)
        self._require_inside(terms, words.shape[1])
        self._require_no_race(thread, "writes", terms, self._writes, "writes")
        self._require_no_race(thread, "writes", terms, self._reads, "reads")
        self._writes.append((thread, terms))
        self._filled.update(terms)
        self._counts.slm_bytes_written += self._type.bytes_of(words.size)
        self._words[share, : words.shape[1]] = words

    def read(self, thread: int, depth: int, width: int) -> np.ndarray:
        self._require_inside(range(depth), width)
        self._require_no_race(thread, "reads", range(depth), self._writes, "writes")
        self._reads.append((thread, range(depth)))
        self._counts.slm_bytes_read += self._type.bytes_of(depth * width)
        return self._words[:depth, :width]

    def pass_barrier(self) -> None:
        for thread, terms in self._reads:
            if not self._filled.issuperset(terms):
                raise Fault(f"thread {thread} reads a part of {self._name} that nobody wrote")
        self._writes.clear()
        self._reads.clear()

    def _require_inside(self, terms: range, width: int) -> None:
        if terms.stop > len(self._words) or width > self._words.shape[1]:
            raise Fault(f"out of bounds: {self._name} is only {self._words.shape}")

    def _require_no_race(
        self, thread: int, access: str, terms: range, others: list[tuple[int, range]], theirs: str
    ) -> None:
        for other, span in others:
            if other != thread and max(terms.start, span.start) < min(terms.stop, span.stop):
                raise Fault(
                    f"race: it {access} {self._name}, which thread {other} {theirs} "
                    "with no barrier between them"
                )
