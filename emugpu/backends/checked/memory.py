"""Global memory, which examines and counts every access."""

from __future__ import annotations

import math

import numpy as np

from emugpu.backends.checked.shares import Assignment, Shares
from emugpu.backends.cpu.engine.stepping import Stepper
from emugpu.plans.counts import Counts
from emugpu.plans.geometry import Tile
from emugpu.plans.launches import Launch
from emugpu.plans.order import Join
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType


class Fault(Exception):
    """Raised by an access. The machine adds which thread made it."""


class GlobalMemory:
    """A, B and C. The arithmetic is the engine's, so the bits are the fast path's."""

    def __init__(self, plan: Plan, stepper: Stepper, counts: Counts) -> None:
        gemm = plan.gemm
        self._arithmetic, self._stepper, self._counts = plan.arithmetic, stepper, counts
        self._sizes = {"batch": gemm.batch, "m": gemm.m, "n": gemm.n, "k": gemm.k}
        self._gemm = gemm
        self._parts: dict[Tile, dict[int, np.ndarray]] = {}  # of tiles that lack some
        # For each output, how many terms of k are in it; -1 before its first write.
        self._summed = np.full((gemm.batch, gemm.n, gemm.m), -1, np.min_scalar_type(-gemm.k - 1))

    def begin(self, launch: Launch) -> None:
        self._launch = launch
        steps = self._arithmetic.steps_of_block(launch.start_k == 0, launch.last_k_block)
        self._reads_c = any(step.operand == "dst" for step in steps)

    def load_a(self, batch: int, i: range, terms: list[range]) -> np.ndarray:
        """A[i, h] for each h of `terms`, indexed [h, i]."""
        panels = [np.empty((0, len(i)), np.float32)]
        for h in terms:
            self._read("A", self._gemm.a_type, batch, m=i, k=h)
            panels.append(self._stepper.load_weights(batch, i, h))
        return np.concatenate(panels)

    def load_b(self, batch: int, j: range, terms: list[range]) -> np.ndarray:
        """B[h, j] for each h of `terms`, indexed [j, h]."""
        panels = [np.empty((len(j), 0), np.float32)]
        for h in terms:
            self._read("B", self._gemm.b_type, batch, n=j, k=h)
            panels.append(self._stepper.load_src(batch, j, h))
        return np.concatenate(panels, axis=1)

    def start(self, tile: Tile, starts: bool) -> np.ndarray:
        """A chain's accumulators, indexed [j, i]: zeros, or in `ref_matmul` the bias."""
        self._require_inside("C", tile.batch, m=tile.i, n=tile.j)
        if starts:
            return self._stepper.start(tile.batch, tile.i, tile.j)
        return np.zeros((len(tile.j), len(tile.i)), np.float32)

    def follow(self, work: Assignment, index: int, tile: Tile, stack: list[np.ndarray]) -> None:
        """Carry out an instruction that opens or joins a tile's sums."""
        instruction, joining = work.order.instructions[index], work.route.joinings[index]
        self._require_inside("C", tile.batch, m=tile.i, n=tile.j)
        if isinstance(instruction, Join):
            part, term = stack.pop(), self._launch.start_k + instruction.term
            self._stepper.join(work.route.stored, joining, stack[-1], part, *tile, term)
        else:
            stack.append(self._stepper.open(work.route.stored, joining, *tile))

    def gather(
        self, work: Assignment, shares: Shares, tile: Tile, parts: list[np.ndarray]
    ) -> np.ndarray:
        """The sum of the parts that several threads or work-groups have made."""
        stack: list[np.ndarray] = []
        for index in shares.before:
            self.follow(work, index, tile, stack)
        for span, part in zip(shares.parts, parts, strict=True):
            stack.append(part)
            self.follow(work, span.stop, tile, stack)
        for index in shares.after:
            self.follow(work, index, tile, stack)
        return stack.pop()

    def add_atomically(self, work: Assignment, tile: Tile, sums: np.ndarray) -> None:
        """Hand in one work-group's part of a tile. The last to arrive finishes the tile.

        The parts are added in the plan's order, which is one of those in which they could arrive.
        """
        arrived = self._parts.setdefault(tile, {})
        if work.part in arrived:
            output = _output_name(tile.batch, tile.i.start, tile.j.start)
            raise Fault(f"{output} gets part {work.part} of k twice")
        arrived[work.part] = sums
        self._counts.bytes_written += sums.nbytes
        if len(arrived) == len(work.groups.parts):
            parts = [arrived[part] for part in sorted(self._parts.pop(tile))]
            self.update_c(tile, self.gather(work, work.groups, tile, parts))

    def multiply_add(self, sums: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
        """Continue each accumulator's chain: the plan's instruction over the terms, in order."""
        self._counts.multiply_adds += sums.size * len(a)
        self._stepper.multiply(sums, src=b, weights=a)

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

        size = self._gemm.c_type.bytes_of(sums.size)
        self._counts.bytes_read += size * self._reads_c
        self._counts.bytes_written += size
        self._stepper.finish(sums, *tile, launch.start_k, launch.last_k_block)

    def first_unfinished(self) -> tuple[int, int, int, int] | None:
        """The batch, i and j of an output that lacks terms, and the first term that it lacks."""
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
                raise Fault(
                    f"out of bounds: {matrix} is accessed at {axis} = {span.start} to "
                    f"{span[-1]}, and {axis} has size {self._sizes[axis]}"
                )


def _output_name(batch: int, i: int, j: int) -> str:
    return f"C[{i}, {j}] of batch entry {batch}"
