"""The softmax between unfused attention's two matmuls, with the same bits on every CPU."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch

from emugpu.backends.cpu import load_rows
from emugpu.backends.cpu.engine.row_engine import RowProgram
from emugpu.planning.aten.softmax import plan_exponentials

_LOWEST = torch.finfo(torch.float32).min


def exponentials(scores: Any, is_emulated: bool) -> tuple[Any, Any]:
    """The exponential of each score less its row's largest, and each row's sum of those.

    A fully masked row has zeros, and a sum that is safe to divide by. `is_emulated` says that
    PyTorch's own operators already are.
    """
    if is_emulated or scores.is_meta:
        weights = (scores - scores.detach().amax(-1, True).clamp(min=_LOWEST)).exp()
        return weights, weights.sum(-1, True).clamp(min=0.5)
    weights, total = torch.ops.emugpu.exponentials(scores.detach())
    if scores.requires_grad or is_transformed():
        # These add the derivatives, and change no value.
        finite = scores.clamp(min=_LOWEST)
        weights = weights * (finite - finite.detach()).exp()
        total = total + (weights - weights.detach()).sum(-1, True)
    return weights, total


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode autograd is at work."""
    in_dual_level = torch.autograd.forward_ad._current_level >= 0
    return bool(in_dual_level or torch._C._are_functorch_transforms_active())


@lru_cache(maxsize=256)
def _program(rows: int, length: int) -> RowProgram:
    return load_rows(plan_exponentials(rows, length))


def _new_outputs(scores: Any) -> tuple[Any, Any]:
    return scores.new_empty(scores.shape), scores.new_empty((*scores.shape[:-1], 1))


def _run(scores: Any) -> tuple[Any, Any]:
    scores, (weights, total) = scores.contiguous(), _new_outputs(scores)
    program = _program(total.numel(), scores.shape[-1])
    program.run(weights.data_ptr(), total.data_ptr(), scores.data_ptr())
    return weights, total


# Transforms and tracers can follow an operator, where they could not follow an address.
_library = torch.library.Library("emugpu", "FRAGMENT")
_library.define("exponentials(Tensor scores) -> (Tensor, Tensor)")
_library.impl("exponentials", _run, "CPU")
_library.impl("exponentials", _new_outputs, "Meta")
