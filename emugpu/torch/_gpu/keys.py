"""The two dispatch keys at which the virtual GPU sees a thread's operators.

No tensor has them and PyTorch has no kernels for them. A thread turns them on for itself.
"""

from __future__ import annotations

from functools import partial

import torch

COMPOSITE_NAME = "TESTING_ONLY_GenericMode"  # above autocast and autograd
LEAF_NAME = "Vulkan"  # below them, subclasses and modes, and just above the emulated operators
COMPOSITE, LEAF = map(torch._C._parse_dispatch_key, (COMPOSITE_NAME, LEAF_NAME))

keys_off = partial(torch._C._ExcludeDispatchKeyGuard, torch._C.DispatchKeySet(COMPOSITE).add(LEAF))
"""Makes a context in which PyTorch and our kernels treat all tensors alike."""

are_keys_on = partial(torch._C._dispatch_tls_is_dispatch_key_included, LEAF)


def set_keys_on(is_on: bool) -> None:
    for key in (COMPOSITE, LEAF):
        torch._C._dispatch_tls_set_dispatch_key_included(key, is_on)
