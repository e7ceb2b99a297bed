"""Runs a recorded call of one of PyTorch's operators, on any device."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from recorder.seeded_tensors import NUMPY_TYPES, Stored, digest, operator_inputs

TORCH_TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def as_tensor(stored: Stored, device: str = "cpu") -> Any:
    flat = torch.from_numpy(stored.storage.view("u1"))
    flat = flat.view(getattr(torch, stored.storage.dtype.name)).to(device, copy=True)
    return flat.as_strided(stored.shape, stored.strides, stored.offset)


def tensors_digest(tensors: Iterable[Any]) -> str:
    def as_array(tensor: Any) -> Any:
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy(force=True).view(NUMPY_TYPES["bf16"])
        return tensor.numpy(force=True)

    return digest(as_array(tensor.detach().reshape(-1)) for tensor in tensors)


def call_inputs(case: dict[str, Any], device: str = "cpu") -> dict[str, Any]:
    """The tensors that the case's `call` names. Their digest is its `given`."""
    return {name: as_tensor(stored, device) for name, stored in operator_inputs(case).items()}


def call_digest(case: dict[str, Any], inputs: dict[str, Any]) -> str:
    """The digest of what the case's `call`, a Python expression, gives."""
    names = {"torch": torch, "F": torch.nn.functional, "s64": torch.int64, **TORCH_TYPES}
    result = eval(case["call"], names | inputs)
    return tensors_digest([result] if torch.is_tensor(result) else result)
