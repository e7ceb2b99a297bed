"""Tags attention's matmuls, so that their gradients are recognised in the backward pass."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import torch


class AttentionTag(NamedTuple):
    """Describes one attention call. Its f32 operands are widened copies of `dtype` tensors.

    Unless the matmuls stand in for another kernel, they are the ones that the GPU runs too.
    """

    dtype: Any
    is_fused: bool
    is_stand_in: bool = True

    def attach(self, product: Any) -> Any:
        """Store this tag on the autograd node of the matmul that gave `product`."""
        node = product.grad_fn
        while node is not None and not node.name().startswith(("Bmm", "Mm")):
            node = node.next_functions[0][0] if node.next_functions else None
        if node is not None:
            node.metadata[AttentionTag] = self
        return product


def attention_of_gradient() -> AttentionTag | None:
    node = torch._C._current_autograd_node()
    found: AttentionTag | None = None if node is None else node.metadata.get(AttentionTag)
    return None if found is None or _is_recomputing() else found


def _is_recomputing() -> bool:
    """Whether activation checkpointing is repeating a forward pass inside a backward node."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "_engine_run_backward":
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            return True
        frame = frame.f_back
    return False
