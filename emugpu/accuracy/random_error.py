"""A statistical bound on a sum's rounding error. For a long k it is far below the worst case.

A partial sum of products in random order is about as large as their root sum of squares, plus its
share of the total. Each rounding error is relative to that, and n of them add up to √n times one.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from emugpu.accuracy.tolerance import Precision, adder_result_bits, precision_of, significant_bits
from emugpu.plans.plan import Plan
from emugpu.plans.reduction_program import Accumulate, Combine, program_of

# Each margin is exceeded about once in 10**8 sums of normally distributed products.
_NORM_MARGIN, _SUM_MARGIN = 2.5, 1.5
_PRODUCT_FRACTION = 0.25  # an error of this share of a typical product is always allowed


class RandomErrorBound(NamedTuple):
    """Bounds a sum's error by weighting the 2-norm of its products, and the sum's magnitude."""

    norm_weight: float
    sum_weight: float
    underflow: float

    def error(self, norms: np.ndarray, sums: np.ndarray) -> Any:
        return self.norm_weight * norms + self.sum_weight * np.abs(sums) + self.underflow


class _Roundings(NamedTuple):
    bits: int
    in_sequence: float
    accumulators: int = 1  # how many accumulators share the total, each rounded `in_sequence` times


def random_error_bound(plan: Plan) -> RandomErrorBound:
    precision, k = precision_of(plan), max(plan.gemm.k, 1)
    errors = [(4.0**-x.bits * x.in_sequence, x.accumulators) for x in _roundings(plan, precision)]
    norm_weight = _NORM_MARGIN * math.sqrt(sum(variance for variance, _ in errors))
    sum_weight = _SUM_MARGIN * math.sqrt(sum(variance / count for variance, count in errors))
    underflow = 2 * math.sqrt(k) * precision.working.smallest
    norm_weight = norm_weight + precision.conversion_error + _PRODUCT_FRACTION / math.sqrt(k)
    return RandomErrorBound(norm_weight, sum_weight, underflow)


def _roundings(plan: Plan, precision: Precision) -> Iterator[_Roundings]:
    arithmetic, dot, blocks = plan.arithmetic, plan.arithmetic.dot, precision.blocks
    steps = program_of(arithmetic, min(plan.gemm.k, arithmetic.block_k)).instructions
    lengths = [each.end - each.begin for each in steps if isinstance(each, Accumulate)]
    longest, accumulators = max(lengths), len(lengths) * blocks
    if dot.adder is not None:
        yield _Roundings(adder_result_bits(dot.adder), longest / dot.terms, accumulators)
        yield _Roundings(dot.adder.fraction_bits, longest, accumulators)
    elif dot.accumulator.is_float:
        yield _Roundings(significant_bits(dot.accumulator), longest, accumulators)
    combines = [each for each in steps if isinstance(each, Combine)]
    for type_, count in Counter(step.type for step in combines if step.type.is_float).items():
        yield _Roundings(significant_bits(type_), count, blocks)
    for type_ in {step.level.stored_as for step in combines if step.level.stored_as}:
        yield _Roundings(significant_bits(type_), 1)
    # The finished sum is rounded a few more times, and once for each k block stored in dst.
    yield _Roundings(precision.sums, 4)
    if blocks > 1:
        yield _Roundings(significant_bits(plan.problem.dst.type), blocks)
