"""Evaluating a call's arguments in float64, as a reference for its error."""

from __future__ import annotations

from typing import Any

from emugpu.accuracy.float64 import Evaluation
from emugpu.api.describe import describe, require_data
from emugpu.api.options import split_options
from emugpu.api.request import collect


def evaluation_of(
    src: Any, weights: Any, saturates: bool = False, /, **keywords: Any
) -> Evaluation:
    """Takes `matmul`'s arguments. A 1-D operand counts as a matrix."""
    request, arrays = collect(src, weights, **split_options("matmul", keywords)[0])
    require_data(request)
    return Evaluation(describe(request), arrays, saturates)
