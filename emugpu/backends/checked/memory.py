"""Global and local memory, which examine and count every access."""

from __future__ import annotations

import numpy as np

from emugpu.backends.cpu._emugpu_engine import Stepper
from emugpu.plans.counts import Counts
from emugpu.plans.geometry import Tile
from emugpu.plans.launches import Launch
from emugpu.plans.plan import Plan


class Fault(Exception):
    """Raised by an access. The machine adds which thread made it."""


class GlobalMemory:
    """A, B and C. The arithmetic is the engine's, so the bits are the fast path's."""

    def __init__(self, plan: Plan, stepper: Stepper, counts: Counts) -> None:
        gemm = plan.gemm
        self._arithmetic, self._stepper, self._counts = plan.arithmetic, stepper, counts
        self._sizes = {"batch": gemm.batch, "m": gemm.m, "n": gemm.n, "k": gemm.k}
        self._a_size, self._b_size = gemm.a_type.itemsize, gemm.b_type.itemsize
        self._c_size = gemm.c_type.itemsize
        # For each output, how many terms of k are in it; -1 before its first write.
        self._summed = np.full((gemm.batch, gemm.n, gemm.m), -1, np.min_scalar_type(-gemm.k - 1))

    def begin(self, launch: Launch) -> None:
        self._launch = launch
        steps = self._arithmetic.steps_of_block(launch.start_k == 0, launch.last_k_block)
        self._reads_c = any(step.operand == "dst" for step in steps)

    def load_a(self, batch: int, i: range, h: range) -> np.ndarray:
        """A[i, h], indexed [h, i]."""
        if not i or not h:
            return np.empty((len(h), len(i)), np.float32)
        self._require_inside("A", batch, m=i, k=h)
        self._counts.bytes_read += len(i) * len(h) * self._a_size
        return self._stepper.load_a(batch, i, h)

    def load_b(self, batch: int, j: range, h: range) -> np.ndarray:
        """B[h, j], indexed [j, h]."""
        if not j or not h:
            return np.empty((len(j), len(h)), np.float32)
        self._require_inside("B", batch, n=j, k=h)
        self._counts.bytes_read += len(j) * len(h) * self._b_size
        return self._stepper.load_b(batch, j, h)

    def start(self, tile: Tile) -> np.ndarray:
        """A tile's accumulators, indexed [j, i]: zeros, or in `ref_matmul` the bias."""
        if not tile.i or not tile.j:
            return np.empty((len(tile.j), len(tile.i)), np.float32)
        self._require_inside("C", tile.batch, m=tile.i, n=tile.j)
        return self._stepper.start(tile.batch, tile.i, tile.j)

    def multiply_add(self, sums: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
        """Continue each accumulator's chain: one fused multiply-add for each h, in order."""
        self._counts.multiply_adds += sums.size * len(a)
        self._stepper.multiply(sums, a, b)

    def update_c(self, tile: Tile, sums: np.ndarray) -> None:
        """Take the sums through the plan's steps (bias, alpha, beta, eltwise) and store them."""
        launch = self._launch
        self._require_inside("C", tile.batch, m=tile.i, n=tile.j)
        summed = self._summed[tile.batch, tile.j.start : tile.j.stop, tile.i.start : tile.i.stop]
        expected = launch.start_k or -1
        if (summed != expected).any():
            j, i = np.argwhere(summed != expected)[0]
            output = _output_name(tile.batch, tile.i[i], tile.j[j])
            if summed[j, i] > expected:
                raise Fault(f"{output} is written twice for the k block at {launch.start_k}")
            raise Fault(f"{output} was never written for the k block before {launch.start_k}")
        summed[...] = launch.start_k + launch.size_k

        self._counts.bytes_read += sums.size * self._c_size * self._reads_c
        self._counts.bytes_written += sums.size * self._c_size
        self._stepper.finish(
            sums, tile.batch, tile.i, tile.j, launch.start_k == 0, launch.last_k_block
        )

    def first_unfinished(self) -> tuple[int, int, int, int] | None:
        """The batch, i and j of an output that lacks terms, and the first term that it lacks."""
        if not self._summed.size or self._summed.min() == self._sizes["k"]:
            return None
        batch, j, i = map(int, np.unravel_index(self._summed.argmin(), self._summed.shape))
        return batch, i, j, max(0, int(self._summed[batch, j, i]))

    def _require_inside(self, matrix: str, batch: int, **spans: range) -> None:
        for axis, span in {"batch": range(batch, batch + 1), **spans}.items():
            if span.start < 0 or span.stop > self._sizes[axis]:
                raise Fault(
                    f"out of bounds: {matrix} is accessed at {axis} = {span.start} to "
                    f"{span.stop - 1}, and {axis} has size {self._sizes[axis]}"
                )


def _output_name(batch: int, i: int, j: int) -> str:
    return f"C[{i}, {j}] of batch entry {batch}"


class LocalPanel:
    """Local memory for `depth` terms of `width` rows of A or columns of B.

    Threads run in no fixed order between two barriers. So a term that one thread writes there,
    and another reads or writes, is a race, whichever of them happened to go first here.
    """

    def __init__(self, name: str, depth: int, width: int, itemsize: int, counts: Counts) -> None:
        self._name, self._itemsize, self._counts = name, itemsize, counts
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
        self._counts.slm_bytes_written += words.size * self._itemsize
        self._words[share, : words.shape[1]] = words

    def read(self, thread: int, depth: int, width: int) -> np.ndarray:
        self._require_inside(range(depth), width)
        self._require_no_race(thread, "reads", range(depth), self._writes, "writes")
        self._reads.append((thread, range(depth)))
        self._counts.slm_bytes_read += depth * width * self._itemsize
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
