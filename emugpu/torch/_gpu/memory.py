"""Which tensors are on the virtual GPU."""

from __future__ import annotations

from typing import Any


def is_on_gpu(tensor: Any) -> bool:
    return hasattr(tensor.untyped_storage(), "_emugpu_allocation")
