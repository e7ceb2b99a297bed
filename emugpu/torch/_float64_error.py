"""The error of one emulated matmul or convolution, against float64 on the same inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from emugpu.accuracy.error import differences
from emugpu.accuracy.float64 import Block, Evaluation, within
from emugpu.problem.foreign import to_torch
from emugpu.problem.problem import Problem

MaxError = tuple[float, float]
"""The largest difference, and the largest finite magnitude of the exact result."""

_CACHED_ELEMENTS = 2**16
_FEW_ROWS = 4
_SINGLE_THREAD_ELEMENTS = 2**14


class _TorchEvaluation(Evaluation):
    """Evaluates unscaled operands on PyTorch's threads. NumPy's would spin and take their cores."""

    def blocks(self) -> Iterator[Block]:
        return iter([self.whole] if self._has_few_rows else super().blocks())

    @property
    def _has_few_rows(self) -> bool:
        src = self.arrays["src"]
        return src.ndim == 2 and len(src) <= _FEW_ROWS and 0 < src.shape[1] <= _CACHED_ELEMENTS

    def _product(self, rows: Block, columns: Block, absolute: bool) -> np.ndarray:
        src, weights = self.arrays["src"], self.arrays["weights"]
        if self._has_few_rows:
            return _skinny_matmul(src.astype(np.float64), weights)
        src, weights = src[within(src, rows)], weights[within(weights, columns)]
        if src.size + weights.size <= _SINGLE_THREAD_ELEMENTS:
            return np.asarray(src.astype(np.float64) @ weights.astype(np.float64))
        return np.asarray((to_torch(src).double() @ to_torch(weights).double()).numpy())


def _skinny_matmul(src: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`src @ weights` in float64, for a src of few rows, where widening the weights dominates.

    The weights are widened in panels that fit the cache, and are too small for BLAS to use threads.
    """
    step = _CACHED_ELEMENTS // len(weights)
    result = np.empty((len(src), weights.shape[1]))
    scratch = np.empty_like(weights[:, :step], np.float64)
    for start in range(0, weights.shape[1], step):
        panel = weights[:, start : start + step]
        wide = scratch[:, : panel.shape[1]]
        wide[...] = panel
        np.matmul(src, wide, out=result[:, start : start + step])
    return result


def evaluation_for(problem: Problem, arrays: Mapping[str, Any]) -> Evaluation:
    is_plain = (
        not problem.attrs.params().keys() - {"output_scale"} and problem.weights.type.bits > 4
    )
    before = {**arrays, "dst": arrays["old"]} if "old" in arrays else arrays
    return (_TorchEvaluation if is_plain else Evaluation)(problem, before)


def product_error(result: np.ndarray, evaluation: Evaluation) -> MaxError:
    worst, largest = 0.0, 0.0
    for block in evaluation.blocks():
        error = error_between(result[block].astype(np.float64), evaluation.result(block))
        worst, largest = max(worst, error[0]), max(largest, error[1])
    return worst, largest


def convolution_error(result: Any, image: Any, weights: Any, bias: Any, geometry: Any) -> MaxError:
    convolve = getattr(torch, f"conv{weights.ndim - 2}d")
    exact = convolve(
        image.double(), weights.double(), None if bias is None else bias.double(), *geometry
    )
    return error_between(result.double().numpy(force=True), exact.numpy(force=True))


def error_between(got: np.ndarray, exact: np.ndarray) -> MaxError:
    largest = np.abs(exact).max(initial=0)
    if largest < np.inf and (worst := np.abs(got - exact).max(initial=0)) < np.inf:
        return float(worst), float(largest)
    largest = np.abs(exact).max(initial=0, where=np.isfinite(exact))
    return float(differences(got, exact).max(initial=0)), float(largest)
