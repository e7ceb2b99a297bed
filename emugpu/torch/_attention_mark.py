"""How a product is known to be attention's, also when autograd computes its gradients later."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import torch


class Attention(NamedTuple):
    """A call of attention. Its f32 factors are widened copies of tensors of `dtype`."""

    dtype: Any
    is_fused: bool

    def mark(self, product: Any) -> Any:
        """Leave this on the product's autograd node."""
        node = product.grad_fn
        while node is not None and not node.name().startswith(("Bmm", "Mm")):
            node = node.next_functions[0][0] if node.next_functions else None
        if node is not None:
            node.metadata[Attention] = self
        return product


def attention_of_gradient() -> Attention | None:
    node = torch._C._current_autograd_node()
    found: Attention | None = None if node is None else node.metadata.get(Attention)
    return None if found is None or _is_recomputing() else found


def _is_recomputing() -> bool:
    """Checkpointing repeats a forward pass inside whichever node first needs a saved tensor."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "_engine_run_backward":
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            return True
        frame = frame.f_back
    return False
