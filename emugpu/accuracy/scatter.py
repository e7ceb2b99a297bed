"""How far roundings that fall at random take a sum: far less than they could, if k is long.

A partial sum of terms in no special order is about as large as their root sum of squares, plus its
share of the total. Each rounding is relative to that, and n of them add up to √n times one.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from emugpu.accuracy.tolerance import Precision, precision_of
from emugpu.plans.plan import Plan
from emugpu.plans.reduction_program import Accumulate, Combine, program_of
from emugpu.problem.dtypes import DType

# Each is exceeded about once in 10**8 sums of normal terms.
_OF_NORM, _OF_SUM = 2.5, 1.5
_OF_A_TERM = 0.25  # so little is no sign of a lost term, whatever the arithmetic


class Scatter(NamedTuple):
    """An error is within `of_norm` times its terms' norm, plus `of_sum` times their sum."""

    of_norm: float
    of_sum: float
    underflow: float

    def error(self, norms: np.ndarray, sums: np.ndarray) -> Any:
        return self.of_norm * norms + self.of_sum * np.abs(sums) + self.underflow


class _Roundings(NamedTuple):
    bits: int
    in_a_row: float
    side_by_side: int = 1  # among how many such rows the total is shared


def scatter_of(plan: Plan) -> Scatter:
    precision, k = precision_of(plan), max(plan.gemm.k, 1)
    rows = [(4.0**-x.bits * x.in_a_row, x.side_by_side) for x in _roundings(plan, precision)]
    of_norm = _OF_NORM * math.sqrt(sum(variance for variance, _ in rows))
    of_sum = _OF_SUM * math.sqrt(sum(variance / count for variance, count in rows))
    underflow = 2 * math.sqrt(k) * precision.working.smallest
    return Scatter(of_norm + precision.staging_error + _OF_A_TERM / math.sqrt(k), of_sum, underflow)


def _roundings(plan: Plan, precision: Precision) -> Iterator[_Roundings]:
    arithmetic, dot, blocks = plan.arithmetic, plan.arithmetic.dot, precision.blocks
    steps = program_of(arithmetic, min(plan.gemm.k, arithmetic.block_k)).instructions
    lengths = [each.end - each.begin for each in steps if isinstance(each, Accumulate)]
    longest, chains = max(lengths), len(lengths) * blocks
    if dot.adder is not None:  # cutting loses twice as much as rounding does
        result_bits = dot.adder.result_bits + (dot.adder.final == "nearest")
        yield _Roundings(result_bits, longest / dot.terms, chains)
        yield _Roundings(dot.adder.fraction_bits, longest, chains)
    elif dot.accumulator.is_float:
        yield _Roundings(_bits(dot.accumulator), longest, chains)
    joins = [each for each in steps if isinstance(each, Combine)]
    for type_, count in Counter(join.type for join in joins if join.type.is_float).items():
        yield _Roundings(_bits(type_), count, blocks)
    for type_ in {join.level.stored_as for join in joins if join.level.stored_as}:
        yield _Roundings(_bits(type_), 1)
    # The finished sum is rounded a few times more, and once each time that it passes through dst.
    yield _Roundings(precision.sums, 4)
    if blocks > 1:
        yield _Roundings(_bits(plan.problem.dst.type), blocks)


def _bits(type_: DType) -> int:
    return int(type_.limits.nmant) + 1 if type_.is_float else 24
