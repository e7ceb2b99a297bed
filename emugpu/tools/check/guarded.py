"""One call of a kernel, on arrays that lie between guard bands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from emugpu.plans.launches import round_up
from emugpu.tools.check.trials import Trial, is_float

Function = Callable[[np.ndarray, np.ndarray, np.ndarray], object]

# A band has room for the overhang of a large tile. Its size keeps the array aligned.
_GUARD_LINES = 130
_GUARD_MULTIPLE = 4096
_PADDING = 3


class Guarded:
    """`array` is a view into `memory`, the rest of which holds `filling`."""

    def __init__(self, values: np.ndarray, layout: str, filling: Any) -> None:
        rows, columns = values.shape
        steps = {
            "dense": (columns, 1),
            "padded": (columns + _PADDING, 1),
            "transposed": (1, rows),
            "strided": (2 * columns + _PADDING, 2),
        }[layout]
        self._start = round_up(_GUARD_LINES * max(steps), _GUARD_MULTIPLE)
        span = (rows - 1) * steps[0] + (columns - 1) * steps[1] + 1
        self._shape, self._steps = values.shape, steps
        self.memory = np.full(span + 2 * self._start, filling, values.dtype)
        self.array = self._view(self.memory)
        self.array[...] = values
        self._before = self.memory.copy()

    def stray_write(self) -> str | None:
        """Where the first changed element outside the array lies, in words."""
        changed = self._changed()
        self._view(changed)[...] = False
        if not changed.any():
            return None
        at = int(changed.argmax()) - self._start
        last = len(changed) - 2 * self._start - 1
        if at < 0:
            return f"{-at} elements before its first"
        return f"{at - last} past its last element" if at > last else f"in a gap, at offset {at}"

    def is_changed(self) -> bool:
        return bool(self._view(self._changed()).any())

    def _changed(self) -> np.ndarray:
        bits = f"u{self.memory.itemsize}"
        changed: np.ndarray = self.memory.view(bits) != self._before.view(bits)
        return changed

    def _view(self, memory: np.ndarray) -> np.ndarray:
        size = memory.itemsize
        strides = [step * size for step in self._steps]
        return np.ndarray(self._shape, memory.dtype, memory, self._start * size, strides)


class Run(NamedTuple):
    a: Guarded
    b: Guarded
    out: Guarded

    @property
    def result(self) -> np.ndarray:
        return self.out.array


def poison(dtype: np.dtype[Any]) -> np.ndarray:
    """A NaN that no arithmetic makes, or an integer that no trial gives."""
    ones = np.array(2 ** (8 * dtype.itemsize - 1) - 1, f"u{dtype.itemsize}")
    return (ones if is_float(dtype) else ones // 3 * 2 + 1).view(dtype)


def run_once(
    function: Function, trial: Trial, a: np.ndarray, b: np.ndarray, old: np.ndarray, around: Any
) -> Run:
    """out starts full of `old`, and the factors are surrounded by `around`."""
    out = np.full((trial.m, trial.n), old)
    fillings = around, around, old
    run = Run(*map(Guarded, (a, b, out), trial.layouts, fillings))
    with np.errstate(all="ignore"):
        function(run.a.array, run.b.array, run.out.array)
    return run
