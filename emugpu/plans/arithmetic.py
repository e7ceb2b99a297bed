"""What decides a result's bits, as data. Every back end carries out exactly this."""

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

Blocks = Literal["all", "first", "later", "last"]
Rounding = Literal["f32", "tf32", "f16", "bf16"]
"""To nearest even, by `emu_round_<name>` of `numerics/`."""


@dataclass(frozen=True)
class Step:
    """`x = step_<op>(x, y, alpha, beta)`, a function of `numerics/`, for each output x.

    y is the output's element of `operand`, widened to f32; for `add_s32` it is the integer's
    bits. The operand "dst" is what dst held before the launch, "keep" is dropout's 0 or 1,
    and "random" is the 32 random bits of stochastic rounding. Without an operand, y is `alpha`.
    `blocks` names the k blocks on which the step runs. If `alpha_from` names one or two scalar
    operands, `alpha` is their f32 product, which is read on each run.
    """

    op: str
    operand: str | None = None
    alpha: float = 0.0
    beta: float = 0.0
    blocks: Blocks = "all"
    alpha_from: tuple[str, ...] = ()


@dataclass(frozen=True)
class Staging:
    """How a stored element becomes a factor: `(value - zero_point) * scale`. Both name operands.

    For an integer `Dot` the difference is an integer, and wraps. Otherwise each operation is done
    in f32, and the difference, the scale and the finished factor are then rounded as named here.
    """

    zero_point: str | None = None
    scale: str | None = None
    difference_rounding: Rounding = "f32"
    scale_rounding: Rounding = "f32"
    rounding: Rounding = "f32"


@dataclass(frozen=True)
class Arithmetic:
    """For each output, and each of the reduction's k blocks:

        factors = the stored elements, through `src` and `weights`
        x = the chains of `dot` over those factors, joined as `reduction` says
        for each step of this block:   x = step(x)
        dst = x, rounded or saturated to dst's type

    The chain that holds the first term starts from the operand `start`, if there is one. An s32
    x is carried as the bits of a float. If it is still one after the steps (`stores_bits`), dst
    is s32 and takes it unchanged.
    """

    dot: Dot
    reduction: Reduction
    steps: tuple[Step, ...] = ()
    start: str | None = None
    src: Staging = Staging()
    weights: Staging = Staging()
    stores_bits: bool = False

    @property
    def accumulator(self) -> DType:
        return self.dot.accumulator

    @property
    def block_k(self) -> int:
        return self.reduction.block_k

    @property
    def saturates(self) -> bool:
        """Whether a value beyond a float dst's range is stored as its largest one."""
        return any(step.op == "saturate" for step in self.steps)

    def steps_of_block(self, first: bool, last: bool) -> tuple[Step, ...]:
        applies = {"all": True, "first": first, "later": not first, "last": last}
        return tuple(step for step in self.steps if applies[step.blocks])


def param_step(op: str, name: str, param: Param | None) -> list[Step]:
    """Apply a scale or a zero point, if it is set."""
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
