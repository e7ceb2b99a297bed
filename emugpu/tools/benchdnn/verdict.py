"""Which elements of a result are wrong.

An element is right if it is the float64 value, rounded to dst's type. If it is not, the two ends
of its sum go through the post-ops, moving outwards wherever the working type would round. The
element must lie between what they store. Where nothing rounds, nothing is tolerated.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, SupportsInt

import numpy as np

from emugpu.problem.dtypes import DType
from emugpu.tools.float64 import Block, Evaluation, Stage, saturated
from emugpu.tools.float64_steps import BINARY

_EXAMPLES = 5
_F32_ULP = 2.0**-23
_ONE_ROUNDING = {*BINARY, "dropout", "zero_point", "relu", "abs", "square", "sqrt", "round"}
_ONE_ROUNDING |= {"clip", "clip_v2", "bounded_relu"}


@dataclass
class Faults:
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, count: SupportsInt, examples: Iterable[str]) -> None:
        if int(count):
            self.count += int(count)
            self.examples += itertools.islice(examples, _EXAMPLES - len(self.examples))


def compare(
    result: np.ndarray, evaluation: Evaluation, working: DType, slack: float, faults: Faults
) -> None:
    """`working` is the narrowest type in which the post-ops may be computed."""
    for block in evaluation.blocks():
        with np.errstate(all="ignore"):
            _compare_block(result, evaluation, block, working, slack, faults)


def _compare_block(
    result: np.ndarray,
    evaluation: Evaluation,
    block: Block,
    working: DType,
    slack: float,
    faults: Faults,
) -> None:
    expected = sums = evaluation.sums(block)
    stages = list(evaluation.stages(block))
    for stage in stages:
        expected = stage.function(expected, stage.y)
    got = result[block].astype(np.float64)
    differs = got != _stored(expected, evaluation.type)
    if not differs.any():
        return
    got, expected = got[differs], expected[differs]
    stages = [each._replace(y=np.broadcast_to(each.y, sums.shape)[differs]) for each in stages]
    low, high, undecided = _bounds(sums[differs], slack, stages, working, evaluation.type)
    low, high = _stored(low, evaluation.type), _stored(high, evaluation.type)
    right = undecided | ((low <= got) & (got <= high)) | (np.isnan(got) & np.isnan(low))
    if not right.all():
        places = np.argwhere(differs) + [part.start for part in block]
        examples = (
            f"dst{places[i].tolist()} is {got[i]:.9g}; expected {expected[i]:.9g}"
            for i in np.flatnonzero(~right)
        )
        faults.add(np.count_nonzero(~right), examples)


def _stored(x: np.ndarray, type_: DType) -> np.ndarray:
    if type_.is_float:
        return x.astype(np.float32).astype(type_.numpy, copy=False).astype(np.float32, copy=False)
    return np.asarray(np.rint(saturated(x, type_)))


def _bounds(
    sums: np.ndarray, slack: float, stages: list[Stage], working: DType, dst: DType
) -> tuple[Any, Any, np.ndarray]:
    """The least and the greatest right value, and where a rounding decides if it is NaN."""
    low, high = _rounded_outwards(sums - slack, sums + slack, working)
    undecided = np.zeros(sums.shape, bool)
    for stage in stages:
        is_approximate = stage.name not in _ONE_ROUNDING
        if is_approximate:  # its argument is scaled on the way
            low, high = _moved(low, high, 4 * _F32_ULP)
        xs = [low, high, *(np.clip(turn, low, high) for turn in (0, stage.y, *stage.turns))]
        if stage.name == "zero_point" and dst == DType.S32:  # nocopy adds it after rounding
            xs += [np.rint(low), np.rint(high)]
        ys = _rounded_outwards(stage.y, stage.y, working, ulps=2)
        ends = np.array([stage.function(x, y) for x in xs for y in ys])
        nans = np.isnan(ends)
        undecided |= nans.any(axis=0) & ~nans.all(axis=0)
        # 1 + tanh and 1 + erf lose their low bits where x is negative.
        lost = np.minimum(np.abs(low), 16) * 2 * _F32_ULP if "gelu" in stage.name else 0.0
        low, high = np.fmin.reduce(ends), np.fmax.reduce(ends)
        if is_approximate:
            low, high = _moved(low, high, 8 * _F32_ULP, lost + 2.0**-126)
        low, high = _rounded_outwards(low, high, working)
    return low, high, undecided


def _moved(low: Any, high: Any, relative: float, absolute: Any = 0.0) -> tuple[Any, Any]:
    return (
        low * (1 - relative * np.sign(low)) - absolute,
        high * (1 + relative * np.sign(high)) + absolute,
    )


def _rounded_outwards(low: Any, high: Any, working: DType, ulps: int = 1) -> tuple[Any, Any]:
    """An end that the type holds exactly stays where it is."""
    info = np.finfo(working.numpy)
    # f32 subnormals may be flushed on the way to bf16.
    least = info.smallest_subnormal if working == DType.F16 else info.smallest_normal
    moved = _moved(low, high, ulps * float(info.eps), float(least))
    rounded = [end.astype(working.numpy) for end in (low, high)]
    low, high = (
        np.where(near == end, end, far)
        for end, near, far in zip((low, high), rounded, moved, strict=True)
    )
    return np.minimum(low, rounded[0]), np.maximum(high, rounded[1])
