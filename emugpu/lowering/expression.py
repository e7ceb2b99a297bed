"""Loop variables, and the integer expressions that index a tensor with them."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from emugpu.errors import InvalidProblem

_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}


class Expr(ABC):
    """Built from `Var`s and integers with `+`, `-`, `*`, `//` and `%`."""

    @property
    @abstractmethod
    def variables(self) -> frozenset[Var]: ...

    @abstractmethod
    def value(self, at: Mapping[Var, int]) -> int: ...

    @abstractmethod
    def step(self, variable: Var) -> int | None:
        """The change when `variable` grows by 1; `None` if that is not constant."""

    def __add__(self, other: Expr | int) -> Expr:
        return _Operation(self, "+", as_expr(other))

    def __radd__(self, other: int) -> Expr:
        return _Operation(as_expr(other), "+", self)

    def __sub__(self, other: Expr | int) -> Expr:
        return _Operation(self, "-", as_expr(other))

    def __rsub__(self, other: int) -> Expr:
        return _Operation(as_expr(other), "-", self)

    def __mul__(self, other: Expr | int) -> Expr:
        return _Operation(self, "*", as_expr(other))

    def __rmul__(self, other: int) -> Expr:
        return _Operation(as_expr(other), "*", self)

    def __floordiv__(self, divisor: int) -> Expr:
        return _Operation(self, "//", _divisor(divisor))

    def __mod__(self, divisor: int) -> Expr:
        return _Operation(self, "%", _divisor(divisor))


@dataclass(frozen=True, eq=False)
class Var(Expr):
    """A loop variable. Two with the same name are still two variables."""

    name: str

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset((self,))

    def value(self, at: Mapping[Var, int]) -> int:
        return at[self]

    def step(self, variable: Var) -> int:
        return int(variable is self)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _Constant(Expr):
    number: int

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset()

    def value(self, at: Mapping[Var, int]) -> int:
        return self.number

    def step(self, variable: Var) -> int:
        return 0

    def __str__(self) -> str:
        return str(self.number)


@dataclass(frozen=True)
class _Operation(Expr):
    left: Expr
    symbol: str
    right: Expr

    @property
    def variables(self) -> frozenset[Var]:
        return self.left.variables | self.right.variables

    def value(self, at: Mapping[Var, int]) -> int:
        return int(_OPERATORS[self.symbol](self.left.value(at), self.right.value(at)))

    def step(self, variable: Var) -> int | None:
        left, right = self.left.step(variable), self.right.step(variable)
        if left is None or right is None:
            return None
        if self.symbol in "+-" or left == right == 0:
            return left - right if self.symbol == "-" else left + right
        step, factor = (left, self.right) if left else (right, self.left)
        if factor.variables:
            return None
        if self.symbol == "*":
            return step * factor.value({})
        quotient, remainder = divmod(step, factor.value({}))
        return None if remainder else quotient * (self.symbol == "//")

    def __str__(self) -> str:
        left, right = _precedence(self.left), _precedence(self.right)
        return " ".join(
            (
                f"({self.left})" if left < _precedence(self) else str(self.left),
                self.symbol,
                f"({self.right})" if right <= _precedence(self) else str(self.right),
            )
        )


def as_expr(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else _Constant(operator.index(value))


def _divisor(value: int) -> Expr:
    if isinstance(value, Expr) or value < 1:
        raise InvalidProblem(f"an index is divided by {value}; expected a positive integer")
    return as_expr(value)


def _precedence(expression: Expr) -> int:
    if isinstance(expression, _Operation):
        return 0 if expression.symbol in "+-" else 1
    return 2
