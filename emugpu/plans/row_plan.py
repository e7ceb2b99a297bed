"""A row plan: elementwise steps in f32, and reductions along a row whose order is data."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from emugpu.devices.special_functions import MEASURED_UNIT
from emugpu.plans.row_order import RowOrder

ReductionKind = Literal["sum", "sum_abs", "sum_squares", "max", "welford", "welford_reciprocal"]


@dataclass(frozen=True)
class Load:
    """The next input, converted to f32. It has a stride, in elements, for each dimension.

    `type` is f32, f16, bf16, f64, s64, s32, s16, s8 or u8. An input with `values` is part of the
    plan, and a run takes no address for it.
    """

    type: str
    strides: tuple[int, ...]
    values: bytes | None = None


@dataclass(frozen=True)
class Constant:
    """An f32, by its bits, so that plans with -0 and +0 differ."""

    bits: int


@dataclass(frozen=True)
class Apply:
    """A step kernel, by name, of up to three registers."""

    name: str
    sources: tuple[int, ...]


@dataclass(frozen=True)
class Reduce:
    """One value for each row. "max" skips NaNs, and Welford's two forms give the mean.

    Both keep a mean m, a sum of squared deviations M and a count n. With d = x - m, "welford" adds
    d / n to the mean, and "welford_reciprocal" takes fma(d, 1 / n, m). Their joins differ too:
    docs/reference/cuda-reductions.md has them.
    """

    kind: ReductionKind
    source: int
    order: RowOrder


@dataclass(frozen=True)
class Statistic:
    """Another result of the Welford reduction in register `source`."""

    name: Literal["squared_deviations", "count"]
    source: int


Step = Load | Constant | Apply | Reduce | Statistic


@dataclass(frozen=True)
class Store:
    """An output: a register, rounded to f32, f16 or bf16. A NaN has all bits set but the sign."""

    source: int
    type: str
    strides: tuple[int, ...]


@dataclass(frozen=True)
class RowPlan:
    """Step i writes register i, at every index of `shape`.

    The last `row_dims` dimensions are a row, whose elements are numbered in row-major order. The
    others are *kept*. An elementwise plan has no reduction, and `row_dims` is 0. A register that
    depends on inputs only through reductions has one value for each row, and is stored once.
    `special_functions` names the unit whose tables the steps use.
    """

    shape: tuple[int, ...]
    row_dims: int
    steps: tuple[Step, ...]
    stores: tuple[Store, ...]
    special_functions: str = MEASURED_UNIT


class Register(NamedTuple):
    number: int


class RowBuilder:
    """Writes a row plan. A run takes the addresses of its stores, then of its loads, in order."""

    def __init__(self, shape: Sequence[int], row_dims: int = 0) -> None:
        self._shape, self._row_dims = tuple(shape), row_dims
        self._steps: list[Step] = []
        self._stores: list[Store] = []

    def load(
        self, type: str, shape: Sequence[int], strides: Sequence[int], values: bytes | None = None
    ) -> Register:
        """An input, whose shape broadcasts to the plan's."""
        return self._add(Load(str(type), self._broadcast(shape, strides), values))

    def constant(self, value: float) -> Register:
        """A number, rounded to f32."""
        with np.errstate(over="ignore"):
            return self._add(Constant(*struct.unpack("I", np.float32(value).tobytes())))

    def apply(self, name: str, *sources: Register | float) -> Register:
        registers = [
            each if isinstance(each, Register) else self.constant(each) for each in sources
        ]
        return self._add(Apply(name, tuple(each.number for each in registers)))

    def reduce(self, kind: ReductionKind, source: Register, order: RowOrder) -> Register:
        return self._add(Reduce(kind, source.number, order))

    def statistic(self, name: Literal["squared_deviations", "count"], mean: Register) -> Register:
        return self._add(Statistic(name, mean.number))

    def store(
        self, source: Register, type: str, shape: Sequence[int], strides: Sequence[int]
    ) -> None:
        self._stores.append(Store(source.number, str(type), self._broadcast(shape, strides)))

    def plan(self) -> RowPlan:
        return RowPlan(self._shape, self._row_dims, tuple(self._steps), tuple(self._stores))

    def _add(self, step: Step) -> Register:
        self._steps.append(step)
        return Register(len(self._steps) - 1)

    def _broadcast(self, shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
        own = [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
        return (0,) * (len(self._shape) - len(own)) + tuple(own)
