"""Where the real gemmstone kernel would give a wrong result, and emugpu does not."""

from __future__ import annotations

from collections.abc import Iterator

from emugpu.planning.onednn3.choice import Choice
from emugpu.planning.onednn3.reduction import has_fractional_parts, sum_type
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.evidence import Hazard
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem


def find_hazards(problem: Problem, choice: Choice, arithmetic: Arithmetic) -> Iterator[Hazard]:
    matmul, reduction = choice.query.matmul, arithmetic.reduction
    is_shared = reduction.exceptions or any(level.among == "groups" for level in reduction.levels)
    if is_shared and matmul.dst == "s32" and has_fractional_parts(problem, choice):
        yield Hazard("s32_atomics", "each work-group's part of a sum is rounded to an integer")
    if (sum_type(problem, choice), matmul.dst, matmul.epilogue) == (DType.S32, "f16", ("sum",)):
        yield Hazard("sum_in_s32", "the old f16 dst loses its fraction before it is added")
    if "tf32" in (arithmetic.src.scale_rounding, arithmetic.weights.scale_rounding):
        yield Hazard(
            "fp8_scale_underflow",
            "grouped scales become f16, so those below 6e-5 lose bits and those below 3e-8 are 0",
        )
