"""Running a surveyed shape's product of NumPy operands on the card."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from emugpu.devices.survey_shape import Shape, output_type
from emugpu.tools.survey.calls import multiply, result_type


def product(
    shape: Shape, src: np.ndarray, weights: np.ndarray, bias: np.ndarray | None, place: str = "cuda"
) -> np.ndarray:
    """The result of the call that the survey records for `shape`, on PyTorch's device `place`."""
    left = _flat(src if shape.layout[0] == "k" else src.swapaxes(-1, -2), place)
    right = _flat(weights.swapaxes(-1, -2) if shape.layout[1] == "k" else weights, place)
    added = None if bias is None else _flat(bias, place)
    result = torch.empty(shape.batch * shape.m * shape.n, dtype=result_type(shape), device=place)
    found = multiply(shape, left, right, added, result, torch.ones((), device=place))
    raw: np.ndarray = result.cpu().view(torch.uint8).numpy()
    return raw.view(output_type(shape).numpy).reshape(found.shape)


def _flat(array: np.ndarray, place: str) -> Any:
    raw = torch.from_numpy(np.ascontiguousarray(array).ravel().view(f"i{array.itemsize}"))
    return raw.to(place).view(getattr(torch, array.dtype.name))
