"""How far a result is from float64."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from emugpu.accuracy.float64 import Evaluation


class Error(NamedTuple):
    """A result's error. NaN against NaN, or two equal infinities, count as no error."""

    max_abs: float
    relative: float  # the errors' norm over that of the finite expected values
    where: tuple[int, ...]  # the worst element's index
    got: float
    expected: float


def relative_error(max_abs: float, largest: float) -> float:
    """The PyTorch reports' measure: the largest error over the largest exact value."""
    return max_abs and (max_abs / largest if largest else math.inf)


def differences(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each element's absolute error. It is infinite where only one of the two is NaN."""
    with np.errstate(all="ignore"):
        errors: np.ndarray = np.abs(got - expected)
    if not np.isfinite(errors).all():
        errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
        errors = np.where((got == expected) | (np.isnan(got) & np.isnan(expected)), 0.0, errors)
    return errors


def error_of(result: Any, evaluation: Evaluation) -> Error:
    """Compare a result with its float64 value, in bounded memory."""
    full = np.asarray(result).reshape(evaluation.shape)
    worst, error_norm, norm = (-1.0, 0, 0.0, 0.0), 0.0, 0.0
    for block in evaluation.blocks():
        got, expected = full[block].astype(np.float64), evaluation.result(block)
        errors, finite = differences(got, expected), expected[np.isfinite(expected)]
        with np.errstate(all="ignore"):
            error_norm = math.hypot(error_norm, np.linalg.norm(errors))
            norm = math.hypot(norm, np.linalg.norm(finite))
        at = np.unravel_index(errors.argmax(), errors.shape)
        if errors[at] > worst[0]:
            index = [part.start + offset for part, offset in zip(block, at, strict=True)]
            position = int(np.ravel_multi_index(index, evaluation.shape))
            worst = (float(errors[at]), position, float(got[at]), float(expected[at]))
    where = tuple(map(int, np.unravel_index(worst[1], np.shape(result)))) if full.size else ()
    relative = error_norm / norm if norm else math.inf if error_norm else 0.0
    return Error(max(worst[0], 0.0), relative, where, worst[2], worst[3])
