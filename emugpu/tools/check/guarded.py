"""One call of a kernel, on arrays that lie between guard bands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from emugpu.plans.launches import round_up
from emugpu.tools.bits import GuardedArray
from emugpu.tools.check.trials import TrialProblem, is_float

Function = Callable[[np.ndarray, np.ndarray, np.ndarray], object]

# A guard band is wide enough for a large tile's overhang, and keeps the array aligned.
_GUARD_LINES = 130
_GUARD_MULTIPLE = 4096
_PADDING = 3


def _guarded(values: np.ndarray, layout: str, filling: Any) -> GuardedArray:
    rows, columns = values.shape
    strides = {
        "dense": (columns, 1),
        "padded": (columns + _PADDING, 1),
        "transposed": (1, rows),
        "strided": (2 * columns + _PADDING, 2),
    }[layout]
    margin = round_up(_GUARD_LINES * max(strides), _GUARD_MULTIPLE)
    guarded = GuardedArray(values.shape, strides, np.asarray(filling, values.dtype), margin)
    guarded.array[...] = values
    return guarded


class Run(NamedTuple):
    a: GuardedArray
    b: GuardedArray
    out: GuardedArray

    @property
    def result(self) -> np.ndarray:
        return self.out.array


def poison(dtype: np.dtype[Any]) -> np.ndarray:
    """A fill value that no correct result has: an unusual NaN, or a large integer."""
    ones = np.array(2 ** (8 * dtype.itemsize - 1) - 1, f"u{dtype.itemsize}")
    return (ones if is_float(dtype) else ones // 3 * 2 + 1).view(dtype)


def run_once(
    function: Function,
    trial: TrialProblem,
    a: np.ndarray,
    b: np.ndarray,
    old: np.ndarray,
    around: Any,
) -> Run:
    """Call the kernel with out prefilled with `old`, and with `around` surrounding a and b."""
    out = np.full((trial.m, trial.n), old)
    fillings = around, around, old
    run = Run(*map(_guarded, (a, b, out), trial.layouts, fillings))
    with np.errstate(all="ignore"):
        function(run.a.array, run.b.array, run.out.array)
    return run
