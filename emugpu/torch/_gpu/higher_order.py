"""Lets higher-order operators, such as `cond` and `out_dtype`, run on the virtual GPU.

PyTorch dispatches them in Python, where it would look for kernels at the virtual GPU's keys.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import torch

from emugpu.torch._gpu.keys import COMPOSITE, LEAF
from emugpu.torch._gpu.patching import wrap


def install(undo: ExitStack) -> None:
    wrap(undo, torch._ops, "_compute_keyset", _without_our_keys)


def _without_our_keys(original: Any, *args: Any) -> Any:
    return original(*args).remove(COMPOSITE).remove(LEAF)
