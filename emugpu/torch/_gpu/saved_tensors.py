"""Hooks on autograd's saved tensors are the program's code, though they run inside an operator.

Activation checkpointing has one, and checks that a recomputed tensor is on the same device.
"""

from __future__ import annotations

from contextlib import ExitStack
from functools import wraps
from typing import Any

import torch

from emugpu.torch._gpu.patching import wrap
from emugpu.torch._this_thread import _this


def install(undo: ExitStack) -> None:
    wrap(undo, torch._C._autograd, "_push_saved_tensors_default_hooks", _push_hooks)


def _push_hooks(original: Any, pack: Any, unpack: Any) -> None:
    @wraps(pack)
    def pack_outside_the_operator(tensor: Any) -> Any:
        was_gpu_call, _this.is_gpu_call = _this.is_gpu_call, False
        try:
            return pack(tensor)
        finally:
            _this.is_gpu_call = was_gpu_call

    original(pack_outside_the_operator, unpack)
