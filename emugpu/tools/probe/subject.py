"""The function that is probed, and sums of chosen terms as it and as the emulator compute them."""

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
    """The search ends. The message says why."""


class Sums(NamedTuple):
    """Each column of `columns` was multiplied with `row`, which gave `results`."""

    row: np.ndarray
    columns: np.ndarray
    results: np.ndarray

    def only(self, which: np.ndarray, terms: int) -> Sums:
        """Some of the sums, without the zeros that follow their first `terms` terms."""
        columns = np.ascontiguousarray(self.columns[:terms, which])
        return Sums(self.row[:terms], columns, self.results[which])


class Subject:
    """A matmul of one shape and type. Its result's type is learnt from the first call.

    `layout` and the `modes` fpmath and accumulate say which calls it stands for, as in an order.
    """

    def __init__(
        self, function: Callable[..., Any], shape: tuple[int, ...], type_: DType, has_bias: bool
    ) -> None:
        *self.batch, self.m, self.k, self.n = shape
        self.function, self.type, self.has_bias = function, type_, has_bias
        self.calls, self.dst = 0, type_
        self.layout = "any"
        self.modes: dict[str, Any] = {}

    @property
    def width(self) -> int:
        """How many sums of its own choosing a call can give."""
        return max(self.m, self.n)

    def __call__(self, a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        """The result. The function gets copies, with a bias of zeros if it takes one."""
        if self.calls >= MOST_CALLS:
            raise NotExplained("the calls ran out; a shape with more outputs tells more in each")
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
        """Row-major operands in the subject's layout."""
        transposes = self.layout[0] == "-", self.layout[1] == "k"
        return [
            each.swapaxes(-1, -2).copy().swapaxes(-1, -2) if transposed else each
            for each, transposed in zip((a, b), transposes, strict=True)
        ]

    def sums(self, row: np.ndarray, columns: np.ndarray) -> Sums:
        """The function's sums of `row` times each column, after both are rounded to its type."""
        row, columns = row.astype(self.type.numpy), columns.astype(self.type.numpy)
        found = []
        for start in range(0, columns.shape[1], self.width):
            some = columns[:, start : start + self.width]
            padded = np.zeros((self.k, self.width), some.dtype)
            padded[:, : some.shape[1]] = some
            if self.n >= self.m:
                results = self(row[None], padded).reshape(-1, self.n)[0]
            else:
                results = self(padded.T, row[:, None]).reshape(-1, self.n)[:, 0]
            found.append(results[: some.shape[1]])
        return Sums(row, columns, np.concatenate(found))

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


def misses(order: MeasuredOrder, sums: Sums) -> np.ndarray:
    """For each sum, whether `order` gives another value than the function did.

    The sign of a zero is left to the confirmation: it depends on a bias and on empty parts.
    """
    operands = sums.row[None], np.ascontiguousarray(sums.columns)
    # Any device will do, since the order gives all of the arithmetic.
    got = run_arithmetic("probed", _Guess(order), *operands, "h100", "emulator", dtype=order.dst)[0]
    return np.asarray(bits_differ(got, sums.results) & (got != sums.results))
