"""The GPU's global memory, which checks and counts every access."""

from __future__ import annotations

import math

import numpy as np

from emugpu.backends.checked.split_k import Assignment, KSplit
from emugpu.backends.cpu.engine.stepper import Stepper
from emugpu.plans.counts import Counts
from emugpu.plans.geometry import ThreadTile
from emugpu.plans.launches import Launch
from emugpu.plans.plan import Plan
from emugpu.plans.reduction_program import Combine
from emugpu.problem.dtypes import DType


class AccessError(Exception):
    """An invalid memory access. `machine` adds the thread's number, and raises `CheckFailed`."""


class GlobalMemory:
    """The matrices A, B and C. The CPU engine does the arithmetic, so the bits match its own."""

    def __init__(self, plan: Plan, stepper: Stepper, counts: Counts) -> None:
        gemm = plan.gemm
        self._arithmetic, self._stepper, self._counts = plan.arithmetic, stepper, counts
        self._sizes = {"batch": gemm.batch, "m": gemm.m, "n": gemm.n, "k": gemm.k}
        self._gemm = gemm
        self._partials: dict[
            ThreadTile, dict[int, np.ndarray]
        ] = {}  # split-K sums of unfinished tiles
        # For each output, how much of k has been summed into it; -1 before its first write.
        self._summed = np.full((gemm.batch, gemm.n, gemm.m), -1, np.min_scalar_type(-gemm.k - 1))

    def begin(self, launch: Launch) -> None:
        self._launch = launch
        steps = self._arithmetic.steps_of_block(launch.start_k == 0, launch.last_k_block)
        self._reads_c = any(step.operand == "dst" for step in steps)

    def load_a(self, batch: int, i: range, k_ranges: list[range]) -> np.ndarray:
        """Load A[i, h] for each h in `k_ranges`, indexed [h, i]."""
        panels = [np.empty((0, len(i)), np.float32)]
        for h in k_ranges:
            self._read("A", self._gemm.a_type, batch, m=i, k=h)
            panels.append(self._stepper.load_weights(batch, i, h))
        return np.concatenate(panels)

    def load_b(self, batch: int, j: range, k_ranges: list[range]) -> np.ndarray:
        """Load B[h, j] for each h in `k_ranges`, indexed [j, h]."""
        panels = [np.empty((len(j), 0), np.float32)]
        for h in k_ranges:
            self._read("B", self._gemm.b_type, batch, n=j, k=h)
            panels.append(self._stepper.load_src(batch, j, h))
        return np.concatenate(panels, axis=1)

    def start(self, tile: ThreadTile, starts: bool) -> np.ndarray:
        """A tile's initial accumulators, indexed [j, i]: zeros, or in `ref_matmul` the bias."""
        self._require_inside("C", tile.batch, m=tile.i, n=tile.j)
        if starts:
            return self._stepper.start(tile.batch, tile.i, tile.j)
        return np.zeros((len(tile.j), len(tile.i)), np.float32)

    def execute(
        self, assignment: Assignment, index: int, tile: ThreadTile, stack: list[np.ndarray]
    ) -> None:
        """Run the order's `Init` or `Combine` instruction at `index` on a tile's stack of sums."""
        instruction = assignment.order.instructions[index]
        self._require_inside("C", tile.batch, m=tile.i, n=tile.j)
        if isinstance(instruction, Combine):
            partial, k = stack.pop(), self._launch.start_k + instruction.k
            self._stepper.combine(assignment.program, index, stack[-1], partial, *tile, k)
        else:
            stack.append(self._stepper.init_sums(assignment.program, index, *tile))

    def combine(
        self, assignment: Assignment, split: KSplit, tile: ThreadTile, partials: list[np.ndarray]
    ) -> np.ndarray:
        """Combine the partial sums of a split-K, in the plan's order."""
        stack: list[np.ndarray] = []
        for index in split.before:
            self.execute(assignment, index, tile, stack)
        for span, partial in zip(split.partitions, partials, strict=True):
            stack.append(partial)
            self.execute(assignment, span.stop, tile, stack)
        for index in split.after:
            self.execute(assignment, index, tile, stack)
        return stack.pop()

    def add_atomically(self, assignment: Assignment, tile: ThreadTile, sums: np.ndarray) -> None:
        """Add one work-group's partial sums to a tile. The last group to arrive runs the epilogue.

        The sums are combined in the plan's order, which is one that atomics could give.
        """
        arrived = self._partials.setdefault(tile, {})
        if assignment.partition in arrived:
            output = _output_name(tile.batch, tile.i.start, tile.j.start)
            raise AccessError(f"{output} gets split-K partition {assignment.partition} twice")
        arrived[assignment.partition] = sums
        self._counts.bytes_written += sums.nbytes
        if len(arrived) == len(assignment.groups.partitions):
            partials = [arrived[part] for part in sorted(self._partials.pop(tile))]
            self.update_c(tile, self.combine(assignment, assignment.groups, tile, partials))

    def multiply_add(self, sums: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
        """Accumulate a times b into `sums`, in k order, with the plan's instruction."""
        self._counts.multiply_adds += sums.size * len(a)
        self._stepper.multiply(sums, src=b, weights=a)

    def update_c(self, tile: ThreadTile, sums: np.ndarray) -> None:
        """Run the epilogue (bias, alpha, beta, eltwise) and store the tile, checking that each
        output gets its k blocks once and in order."""
        launch = self._launch
        self._require_inside("C", tile.batch, m=tile.i, n=tile.j)
        summed = self._summed[tile.batch, tile.j.start : tile.j.stop, tile.i.start : tile.i.stop]
        expected = launch.start_k or -1
        if (summed != expected).any():
            j, i = np.argwhere(summed != expected)[0]
            output = _output_name(tile.batch, tile.i[i], tile.j[j])
            if summed[j, i] > expected:
                raise AccessError(f"{output} is written twice for the k block at {launch.start_k}")
            raise AccessError(f"{output} was never written for the k block before {launch.start_k}")
        summed[...] = launch.start_k + launch.size_k

        size = self._gemm.c_type.bytes_of(sums.size)
        self._counts.bytes_read += size * self._reads_c
        self._counts.bytes_written += size
        self._stepper.run_epilogue(sums, *tile, launch.start_k, launch.last_k_block)

    def first_unfinished(self) -> tuple[int, int, int, int] | None:
        """The batch, i, j and first missing k of an output that lacks part of k, if any does."""
        if not self._summed.size or self._summed.min() == self._sizes["k"]:
            return None
        batch, j, i = map(int, np.unravel_index(self._summed.argmin(), self._summed.shape))
        return batch, i, j, max(0, int(self._summed[batch, j, i]))

    def _read(self, matrix: str, type_: DType, batch: int, **spans: range) -> None:
        if count := math.prod(map(len, spans.values())):
            self._require_inside(matrix, batch, **spans)
            self._counts.bytes_read += type_.bytes_of(count)

    def _require_inside(self, matrix: str, batch: int, **spans: range) -> None:
        for axis, span in {"batch": range(batch, batch + 1), **spans}.items():
            if span.start < 0 or span[-1] >= self._sizes[axis]:
                raise AccessError(
                    f"out of bounds: {matrix} is accessed at {axis} = {span.start} to "
                    f"{span[-1]}, and {axis} has size {self._sizes[axis]}"
                )


def _output_name(batch: int, i: int, j: int) -> str:
    return f"C[{i}, {j}] of batch entry {batch}"
