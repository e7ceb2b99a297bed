"""Plans PyTorch's elementwise CUDA kernels. Shape and alignment never change their results.

A kernel converts each tensor to the result's type, computes in f32, and rounds once. Python numbers
go straight to f32.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from emugpu.plans.row_plan import Register, RowBuilder, RowPlan
from emugpu.problem.strided import Strided

POSITION = "position"
"""The type of an input that holds each element's position as an f32, and is never rounded."""

_STORED_AS = {"bool": "u8", POSITION: "f32"}
_NEVER_ROUNDED = ("bool", "s8", "u8", POSITION)


@dataclass(frozen=True)
class Value:
    """An f32 in a plan under construction, whose result has `type`. Operators add steps."""

    builder: RowBuilder
    register: Register
    type: str

    def __add__(self, other: Operand) -> Value:
        return step("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return step("sub", self, other)

    def __mul__(self, other: Operand) -> Value:
        return step("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return step("div", self, other)

    def __rsub__(self, other: float) -> Value:
        return step("sub", other, self)

    def __rtruediv__(self, other: float) -> Value:
        return step("div", other, self)

    def __neg__(self) -> Value:
        return step("neg", self)

    def __lt__(self, other: Operand) -> Value:
        return step("less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return step("less", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def rounded(self) -> Value:
        """The nearest value of the result's type."""
        return self if self.type == "f32" else step(f"round_{self.type}", self)

    def constant(self, number: Operand) -> Value:
        if isinstance(number, Value):
            return number
        return Value(self.builder, self.builder.constant(number), self.type)


Operand = Value | float
Formula = Callable[..., Value]


def step(name: str, *operands: Operand) -> Value:
    """A step kernel, of which at least one operand is a `Value`."""
    like = next(each for each in operands if isinstance(each, Value))
    registers = [like.constant(each).register for each in operands]
    return Value(like.builder, like.builder.apply(name, *registers), like.type)


def plan_elementwise(
    formula: Formula, output: Strided, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> RowPlan:
    """Each `Strided` in `args` is an input, which reaches `formula` as a `Value`."""
    builder = RowBuilder(output.shape)

    def load(tensor: Strided) -> Value:
        stored = _STORED_AS.get(tensor.type, tensor.type)
        value = Value(builder, builder.load(stored, tensor.shape, tensor.strides), output.type)
        return value if tensor.type in (output.type, *_NEVER_ROUNDED) else value.rounded()

    result = formula(*(load(x) if isinstance(x, Strided) else x for x in args), **kwargs)
    builder.store(result.register, output.type, output.shape, output.strides)
    return builder.plan()
