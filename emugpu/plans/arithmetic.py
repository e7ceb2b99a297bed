"""All that decides a result's bits, as data. Every back end carries out exactly this."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from emugpu.plans.dot import Dot
from emugpu.plans.reduction import Reduction
from emugpu.problem.attributes import Param
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import Dropout, Eltwise
from emugpu.problem.window import TapOrder

Blocks = Literal["all", "first", "later", "last"]
Rounding = Literal["f32", "tf32", "f16", "bf16", "tf32_away"]
"""A format to round to. Ties go to even, or "away" from zero. See `emu_round_<name>`."""

TRANSCENDENTAL = {
    *("exp", "log", "tanh", "pow", "elu", "logistic", "swish", "soft_relu", "logsigmoid", "mish"),
    *("gelu_tanh", "gelu_erf"),
}
"""The steps that a GPU only approximates."""


@dataclass(frozen=True)
class Step:
    """One step of the epilogue: `x = step_<op>(x, y, alpha, beta)`, a function in `numerics/`.

    y is the output's element of `operand`, converted to f32; `add_s32` gets the integer's bits
    instead. Three operands are special: "dst" is what dst held before the launch, "keep" is
    dropout's 0 or 1, and "random" is 32 random bits for stochastic rounding. Without an operand, y
    is `alpha`. If `alpha_from` names one or two scalar operands, `alpha` is their f32 product, read
    on each run. `blocks` says after which k blocks the step runs.
    """

    op: str
    operand: str | None = None
    alpha: float = 0.0
    beta: float = 0.0
    blocks: Blocks = "all"
    alpha_from: tuple[str, ...] = ()

    @property
    def function(self) -> str:
        """`op`, without a prefix that says whose sequence of instructions computes it."""
        return self.op.removeprefix("xe_").removeprefix("igc_")

    @property
    def is_xe_sequence(self) -> bool:
        """Whether it is one of the short sequences of instructions in `numerics/xe_eltwise.h`."""
        return self.op.startswith("xe_")


@dataclass(frozen=True)
class Staging:
    """How a stored element of src or the weights is dequantized: `(value - zero_point) * scale`.

    `zero_point` and `scale` name operands. For an integer `Dot` the difference is an integer, and
    wraps. Otherwise each operation is done in f32, and the difference, the scale and the final
    value are rounded to the formats named here.
    """

    zero_point: str | None = None
    scale: str | None = None
    difference_rounding: Rounding = "f32"
    scale_rounding: Rounding = "f32"
    rounding: Rounding = "f32"


@dataclass(frozen=True)
class Arithmetic:
    """How each output is computed. For each of the reduction's k blocks:

        a, b = the stored elements, converted as `src` and `weights` say
        x = the sum of a * b, by `dot` instructions in the order that `reduction` gives
        for each of `steps` that runs on this block:   x = step(x)
        dst = x, rounded or saturated to dst's type

    The accumulation that includes k = 0 starts from the operand `start`, if there is one. An s32 x
    is carried in the bits of a float. `stores_bits` says that x is still s32 after the steps, so
    that an s32 dst takes it unchanged. A convolution with a `tap_order` has its k rearranged so
    before all this, and the reduction counts the zeros that this adds.
    """

    dot: Dot
    reduction: Reduction
    steps: tuple[Step, ...] = ()
    start: str | None = None
    src: Staging = Staging()
    weights: Staging = Staging()
    stores_bits: bool = False
    tap_order: TapOrder | None = None

    @property
    def accumulator(self) -> DType:
        return self.dot.accumulator

    @property
    def block_k(self) -> int:
        return self.reduction.block_k

    @property
    def saturates(self) -> bool:
        """Whether a value beyond a float dst's range is stored as the largest finite one."""
        return any(step.op == "saturate" for step in self.steps)

    @property
    def approximated(self) -> list[str]:
        """The transcendental steps for which the GPU's own instructions are not modelled."""
        return sorted({step.op for step in self.steps} & TRANSCENDENTAL)

    def steps_of_block(self, first: bool, last: bool) -> tuple[Step, ...]:
        applies = {"all": True, "first": first, "later": not first, "last": last}
        return tuple(step for step in self.steps if applies[step.blocks])


def param_step(op: str, name: str, param: Param | None) -> list[Step]:
    """The step that applies a scale or a zero point, or no step if it is not set."""
    if param is None:
        return []
    return [Step(op, alpha_from=(name,)) if param.scalar else Step(op, name)]


def eltwise_steps(op: Eltwise, blocks: Blocks = "all") -> list[Step]:
    steps = [Step(op.alg, alpha=op.alpha, beta=op.beta, blocks=blocks)]
    if op.scale != 1:
        steps.append(Step("mul", alpha=op.scale, blocks=blocks))
    return steps


def dropout_step(dropout: Dropout) -> Step:
    rescale = 0.0 if dropout.p == 1 else np.float32(1) / (np.float32(1) - np.float32(dropout.p))
    return Step("dropout", "keep", alpha=float(rescale))


def dropout_threshold(dropout: Dropout) -> int:
    """An element is kept if its 32 random bits exceed this."""
    return max(0, math.ceil(Fraction(dropout.p) * 2**32) - 1)
