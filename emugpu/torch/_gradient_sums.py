"""Gradients that the CPU's kernels add up in f16 or bf16, and CUDA's in f32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_NARROW = (torch.float16, torch.bfloat16)


def _widened(kernel: Callable[..., Any], gradient: Any, *rest: Any) -> Any:
    if gradient.dtype not in _NARROW:
        return kernel(gradient, *rest)
    wide = tree_map_only(torch.Tensor, lambda x: x.float() if x.dtype in _NARROW else x, rest)
    return tree_map_only(
        torch.Tensor, lambda x: x.to(gradient.dtype), kernel(gradient.float(), *wide)
    )


def _layer_norm(
    kernel: Callable[..., Any], gradient: Any, x: Any, row: Any, mean: Any, *rest: Any
) -> Any:
    if mean.dtype in _NARROW and x.numel():  # CUDA keeps the mean in f32.
        mean = x.reshape(mean.numel(), -1).double().mean(1).float().view(mean.shape)
    return _widened(kernel, gradient, x, row, mean, *rest)


SUMMED_IN_F32: dict[str, Callable[..., Any]] = {
    "native_layer_norm_backward": _layer_norm,
    "embedding_dense_backward": _widened,
}
"""Each is called with PyTorch's kernel, and then the operator's arguments."""
