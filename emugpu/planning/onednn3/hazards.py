"""Where the real gemmstone kernel would give a wrong result, and emugpu does not."""

from __future__ import annotations

from collections.abc import Iterator

from emugpu.planning.onednn3.choice import Choice
from emugpu.planning.onednn3.reduction import rounds_parts
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.evidence import Hazard
from emugpu.problem.dtypes import DType

_READS_PAIRS = 939
"""The catalogue entry for Xe-HPC that takes f16 by transposed fp8 at any alignment."""


def reads_beyond_k(choice: Choice) -> bool:
    """One kernel for unaligned fp8 rounds k up to a pair, and only zeroes the other input there."""
    return choice.entry.id == _READS_PAIRS and choice.query.k % 2 == 1 == choice.query.align_a


def find_hazards(arithmetic: Arithmetic, choice: Choice | None = None) -> Iterator[Hazard]:
    """Those of a generated kernel. Only gemmstone makes a `choice`."""
    if choice is not None:
        yield from _of_sums(arithmetic, choice)
    if any(step.op == "xe_soft_relu" and not 0 < step.alpha <= 1 for step in arithmetic.steps):
        yield Hazard(
            "soft_relu_overflow", "it is infinite where alpha * x is above 88.7, unless x is"
        )
    if "tf32" in (arithmetic.src.scale_rounding, arithmetic.weights.scale_rounding):
        yield Hazard(
            "fp8_scale_underflow",
            "grouped scales become f16, so those below 6e-5 lose bits and those below 3e-8 are 0",
        )


def _of_sums(arithmetic: Arithmetic, choice: Choice) -> Iterator[Hazard]:
    matmul, reduction = choice.query.matmul, arithmetic.reduction
    is_shared = reduction.exceptions or any(level.among == "groups" for level in reduction.levels)
    if is_shared and rounds_parts(choice):
        yield Hazard("s32_atomics", "each work-group's part of a sum is rounded to an integer")
    if reads_beyond_k(choice):
        yield Hazard("reads_beyond_k", "a sum is NaN if the byte after its weights is not finite")
    adds_only = matmul.epilogue == ("sum",) and matmul.beta == 1
    if adds_only and (choice.accumulator, matmul.dst) == (DType.S32, DType.F16):
        yield Hazard("sum_in_s32", "the old f16 dst loses its fraction before it is added")
