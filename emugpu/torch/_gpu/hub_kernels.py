"""Keeps transformers from downloading compiled kernels for a model on the GPU, which cannot run."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack

from emugpu.system import environment

_SWITCH = "DISABLE_KERNEL_MAPPING"  # The package `kernels` reads it once, on import.


def install(undo: ExitStack) -> None:
    if _SWITCH not in os.environ:
        undo.enter_context(environment(**{_SWITCH: "1"}))
        _set_where_imported(True)
        undo.callback(_set_where_imported, False)


def _set_where_imported(value: bool) -> None:
    for name, module in tuple(sys.modules.items()):
        if name.startswith("kernels.") and f"_{_SWITCH}" in getattr(module, "__dict__", ()):
            setattr(module, f"_{_SWITCH}", value)
