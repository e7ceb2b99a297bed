"""Running a product whose dst scales are computed from its results, on any back end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from emugpu.problem.problem import Problem, beta_of

_Result = TypeVar("_Result")
Run = Callable[[dict[str, Any]], _Result]

_OF_DST = ("dst", "dst_scale", "dst_zero_point", "old")


def load(problem: Problem, multiply: Run[_Result], store: Run[None]) -> Run[_Result]:
    """Join the two passes of `planning/dynamic_scale.py`, and fill `dst_scale` between them."""

    def run(arrays: dict[str, Any]) -> _Result:
        results = np.zeros(problem.dst.shape, np.float32)
        if beta_of(problem):
            results[...] = arrays["dst"]
        others = {name: x for name, x in arrays.items() if name not in _OF_DST}
        outcome = multiply(others | {"dst": results})
        scales = arrays["dst_scale"]
        scales[...] = _scales(problem, results).reshape(scales.shape)
        store(arrays | {"src": results, "weights": results, "bias": results})
        return outcome

    return run


def _scales(problem: Problem, results: np.ndarray) -> np.ndarray:
    """Each group's scale, from its largest magnitude: a power of two in the mode "mx"."""
    param = problem.attrs.dst_scale
    assert param is not None
    top, type_ = np.abs(results), param.desc.type
    for axis, size in enumerate(results.shape):
        if param.group(axis) == 0:
            top = top.max(axis, keepdims=True, initial=0)
        elif param.group(axis) > 1 and size:
            top = np.maximum.reduceat(top, np.arange(0, size, param.group(axis)), axis)

    largest = np.float32(problem.dst.type.limits.max)
    with np.errstate(all="ignore"):
        if problem.attrs.dynamic_scale == "mx":
            powers = np.ldexp(1.0, np.frexp(top)[1] - np.frexp(largest)[1])
            scales = np.maximum(np.where(np.isfinite(top) & (top > 0), powers, top), 2.0**-127)
        else:
            scales = np.where(top == 0, 1, top / largest)
        within = np.clip(scales, type_.smallest, float(type_.limits.max))
        return np.asarray(within.astype(np.float32).astype(type_.numpy))
