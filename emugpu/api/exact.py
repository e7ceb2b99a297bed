"""The float64 evaluation of a call's arguments."""

from __future__ import annotations

from typing import Any

from emugpu.accuracy.float64 import Evaluation
from emugpu.api.describe import describe, require_data
from emugpu.api.options import split_options
from emugpu.api.request import collect


def evaluation_of(
    src: Any, weights: Any, saturates: bool = False, /, **keywords: Any
) -> Evaluation:
    """The float64 evaluation of `matmul`'s arguments. A 1-D operand counts as a matrix."""
    request, arrays = collect(src, weights, **split_options("matmul", keywords)[0])
    require_data(request)
    return Evaluation(describe(request), arrays, saturates)
