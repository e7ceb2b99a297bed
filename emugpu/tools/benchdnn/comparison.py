"""Comparing a result with its float64 value, to find the wrong elements."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, SupportsInt

import numpy as np

from emugpu.accuracy.float64 import Block, Evaluation
from emugpu.accuracy.tolerance import Precision, bounds, stored, stored_bounds
from emugpu.problem.dtypes import DType

_EXAMPLES = 5


@dataclass
class Mismatches:
    """A count of wrong elements, with the first few described."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, count: SupportsInt, examples: Iterable[str]) -> None:
        if int(count):
            self.count += int(count)
            self.examples += itertools.islice(examples, _EXAMPLES - len(self.examples))


def compare(
    result: np.ndarray,
    evaluation: Evaluation,
    precision: Precision,
    slack: float,
    mismatches: Mismatches,
) -> None:
    """Count the elements beyond the tolerance. Each dot product may be off by `slack`."""
    for block in evaluation.blocks():
        with np.errstate(all="ignore"):
            _compare_block(result, evaluation, block, precision, slack, mismatches)


def _compare_block(
    result: np.ndarray,
    evaluation: Evaluation,
    block: Block,
    precision: Precision,
    slack: float,
    mismatches: Mismatches,
) -> None:
    expected = sums = evaluation.sums(block)
    stages = list(evaluation.stages(block))
    for stage in stages:
        expected = stage.function(expected, stage.y)
    got = result[block].astype(np.float64)
    differs = got != stored(evaluation.saturated(expected), evaluation.type)
    if not differs.any():
        return
    got, expected = got[differs], expected[differs]
    stages = [each._replace(y=np.broadcast_to(each.y, sums.shape)[differs]) for each in stages]
    low, high, undecided = bounds(sums[differs], slack, stages, precision, evaluation.type)
    # fp4 has no NaN to store.
    undecided |= np.isnan(low) & (evaluation.type == DType.F4_E2M1)
    low, high = stored_bounds(low, high, evaluation)
    overflows = (np.isinf(low) | np.isinf(high)) & (evaluation.type == DType.F8_E4M3)
    may_be_nan = np.isnan(low) | overflows
    right = undecided | ((low <= got) & (got <= high)) | (np.isnan(got) & may_be_nan)
    if not right.all():
        places = np.argwhere(differs) + [part.start for part in block]
        examples = (
            f"dst{places[i].tolist()} is {got[i]:.9g}; expected {expected[i]:.9g}"
            for i in np.flatnonzero(~right)
        )
        mismatches.add(np.count_nonzero(~right), examples)


def compare_dynamic_scales(
    scales: np.ndarray,
    evaluation: Evaluation,
    precision: Precision,
    slack: float,
    mismatches: Mismatches,
) -> None:
    """Count the dynamic dst scales that do not fit the largest magnitude in their group."""
    attrs, whole = evaluation.problem.attrs, evaluation.whole
    assert attrs.dst_scale is not None
    stages = list(evaluation.stages(whole, with_dst_scale=False))
    with np.errstate(all="ignore"):
        low, high, _ = bounds(evaluation.sums(whole), slack, stages, precision, evaluation.type)
        tops = [np.maximum(np.maximum(low, -high), 0), np.maximum(high, -low)]
        for axis, size in enumerate(evaluation.shape):
            starts = np.arange(0, size, attrs.dst_scale.group(axis) or size)
            tops = [np.fmax.reduceat(top, starts, axis) for top in tops]
        least, most = (_scale_for(top, evaluation) for top in tops)
    got = scales.astype(np.float64)
    wrong = ((got < least) | (got > most) | np.isnan(got)) & np.isfinite(tops[1])
    wrong &= (tops[0] > 0) | (got != 1)
    examples = (
        f"dst's scale {list(at)} is {got[at]:.9g}; expected {most[at]:.9g}"
        for at in map(tuple, np.argwhere(wrong).tolist())
    )
    mismatches.add(np.count_nonzero(wrong), examples)


def _scale_for(top: np.ndarray, evaluation: Evaluation) -> Any:
    attrs, big = evaluation.problem.attrs, float(evaluation.type.limits.max)
    assert attrs.dst_scale is not None
    type_ = attrs.dst_scale.desc.type
    if attrs.dynamic_scale == "mx":
        scale = np.exp2(np.floor(np.log2(top)) - np.floor(np.log2(big)))
    else:
        scale = (top.astype(np.float32) / np.float32(big)).astype(np.float64)
    scale = scale.clip(float(type_.limits.smallest_subnormal), float(type_.limits.max))
    return stored(scale, type_)
