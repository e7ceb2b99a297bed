"""The PyTorch call that a surveyed shape stands for."""

from __future__ import annotations

from typing import Any

import torch

from emugpu.devices.survey_shape import Shape

TORCH_TYPES = {
    "f32": torch.float32,
    "tf32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8_e4m3": torch.float8_e4m3fn,
}


def result_type(shape: Shape) -> Any:
    return torch.bfloat16 if shape.type == "f8_e4m3" else TORCH_TYPES[shape.type]


def multiply(shape: Shape, src: Any, weights: Any, bias: Any, result: Any, one: Any) -> Any:
    """The shape's product, of operands that are the first elements of flat tensors.

    `bias` and `result` have the result's type. `one` is an f32 tensor of 1, which is fp8's scale.
    """
    _, layout, has_bias, batch, m, k, n = shape
    left = _view(src, batch, m, k, is_row_major=layout[0] == "k")
    right = _view(weights, batch, k, n, is_row_major=layout[1] != "k")
    out = _view(result, batch, m, n, is_row_major=True)
    torch.backends.cuda.matmul.allow_tf32 = shape.type == "tf32"
    if shape.type == "f8_e4m3":
        added = bias[:n] if has_bias else None
        return torch._scaled_mm(left, right, one, one, added, out_dtype=out.dtype, out=out)
    if has_bias:
        return torch.addmm(bias[:n], left, right, out=out)
    return torch.bmm(left, right, out=out) if batch > 1 else torch.mm(left, right, out=out)


def _view(flat: Any, batch: int, rows: int, columns: int, is_row_major: bool) -> Any:
    strides = (columns, 1) if is_row_major else (1, rows)
    if batch == 1:
        return flat.as_strided((rows, columns), strides)
    return flat.as_strided((batch, rows, columns), (rows * columns, *strides))
