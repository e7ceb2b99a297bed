"""The function under test, and its results on crafted sums compared with the emulator's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from emugpu.api.execution import run_arithmetic
from emugpu.devices.device import Device
from emugpu.devices.orders import MeasuredOrder
from emugpu.errors import InvalidProblem
from emugpu.planning.probed import arithmetic_of
from emugpu.plans.arithmetic import Arithmetic
from emugpu.problem.dtypes import DType, as_dtype
from emugpu.problem.problem import Problem
from emugpu.tools.bits import bits_differ

MOST_CALLS = 199


class NotExplained(Exception):
    """The search gives up. The message says why."""


class ProbedSums(NamedTuple):
    """The `results` that the subject gave for the dot product of `row` with each column."""

    row: np.ndarray
    columns: np.ndarray
    results: np.ndarray

    def subset(self, which: np.ndarray, length: int) -> ProbedSums:
        """The sums selected by `which`, without the zeros after their first `length` products."""
        columns = np.ascontiguousarray(self.columns[:length, which])
        return ProbedSums(self.row[:length], columns, self.results[which])


class Subject:
    """The probed matmul, of one shape and type. Each call sets `dst` to the result's type.

    `layout` and `modes` (fpmath and accumulate) say which calls the order that is found applies to.
    """

    def __init__(
        self, function: Callable[..., Any], shape: tuple[int, ...], type_: DType, has_bias: bool
    ) -> None:
        *self.batch, self.m, self.k, self.n = shape
        self.function, self.type, self.has_bias = function, type_, has_bias
        self.calls, self.dst = 0, type_
        self.sums_per_call = max(self.m, self.n)  # how many crafted sums one call can compute
        self.layout = "any"
        self.modes: dict[str, Any] = {}

    def __call__(self, a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        """Call the function on copies of the operands. A bias that it needs defaults to zeros."""
        if self.calls >= MOST_CALLS:
            raise NotExplained("it needs too many calls; a larger m or n tests more sums per call")
        self.calls += 1
        given = [np.broadcast_to(a, (*self.batch, self.m, self.k)).copy()]
        given.append(np.broadcast_to(b, (*self.batch, self.k, self.n)).copy())
        if self.has_bias:
            given.append(np.zeros(self.n, self.type.numpy) if bias is None else bias.copy())
        result, shape = np.array(self.function(*given)), (*self.batch, self.m, self.n)
        if result.shape != shape:
            raise InvalidProblem(
                f"the function's result has shape {result.shape}; expected {shape}"
            )
        self.dst = as_dtype(result.dtype, "the function's result")
        return result.astype(self.dst.numpy)

    def laid_out(self, a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
        """The row-major operands, stored in the subject's layout."""
        transposes = self.layout[0] == "-", self.layout[1] == "k"
        return [
            each.swapaxes(-1, -2).copy().swapaxes(-1, -2) if transposed else each
            for each, transposed in zip((a, b), transposes, strict=True)
        ]

    def sums(self, row: np.ndarray, columns: np.ndarray) -> ProbedSums:
        """The function's dot products of `row` with each column, both rounded to its type."""
        row, columns = row.astype(self.type.numpy), columns.astype(self.type.numpy)
        found = []
        for start in range(0, columns.shape[1], self.sums_per_call):
            some = columns[:, start : start + self.sums_per_call]
            padded = np.zeros((self.k, self.sums_per_call), some.dtype)
            padded[:, : some.shape[1]] = some
            if self.n >= self.m:
                results = self(row[None], padded).reshape(-1, self.n)[0]
            else:
                results = self(padded.T, row[:, None]).reshape(-1, self.n)[:, 0]
            found.append(results[: some.shape[1]])
        return ProbedSums(row, columns, np.concatenate(found))

    def order(self, **fields: Any) -> MeasuredOrder:
        types = {"src": str(self.type), "weights": str(self.type), "dst": str(self.dst)}
        sizes = {"m": self.m, "k": self.k, "n": self.n, "batch": (*self.batch, 1)[0]}
        return MeasuredOrder(**types, **sizes, layout=self.layout, **self.modes, **fields)  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Guess:
    """An order's arithmetic, as a function that can be part of a cache key."""

    order: MeasuredOrder

    def __call__(self, problem: Problem, device: Device) -> Arithmetic:
        return arithmetic_of(self.order, problem)


def reproduces(order: MeasuredOrder, *sums: ProbedSums) -> bool:
    return not any(mismatches(order, each).any() for each in sums)


def mismatches(order: MeasuredOrder, sums: ProbedSums) -> np.ndarray:
    """For each sum, whether `order` gives a different value than the function did.

    The sign of a zero is checked only in validation: it depends on a bias and on empty partitions.
    """
    operands = sums.row[None], np.ascontiguousarray(sums.columns)
    # Any device will do, since the order gives all of the arithmetic.
    got = run_arithmetic("guess", _Guess(order), *operands, "h100", "emulator", dtype=order.dst)[0]
    return np.asarray(bits_differ(got, sums.results) & (got != sums.results))
