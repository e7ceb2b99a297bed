"""What transformers and accelerate need when a GPU appears and disappears."""

from __future__ import annotations

import os
import re
import sys
from contextlib import ExitStack

from emugpu.system import environment

_SWITCH = "DISABLE_KERNEL_MAPPING"  # The package `kernels` reads it once, on import.
_WITH_CACHED_ANSWERS = ("transformers.utils.import_utils", "accelerate.utils.imports")
_ABOUT_THE_GPU = re.compile("cuda|xpu|gpu|tf32|accelerator")


def install(undo: ExitStack) -> None:
    _forget_answers()
    undo.callback(_forget_answers)
    if _SWITCH not in os.environ:  # Compiled kernels from the Hub cannot run.
        undo.enter_context(environment(**{_SWITCH: "1"}))
        _set_where_imported(True)
        undo.callback(_set_where_imported, False)


def _forget_answers() -> None:
    for module in filter(None, map(sys.modules.get, _WITH_CACHED_ANSWERS)):
        for name, function in tuple(vars(module).items()):
            if _ABOUT_THE_GPU.search(name) and hasattr(function, "cache_clear"):
                function.cache_clear()


def _set_where_imported(value: bool) -> None:
    for name, module in tuple(sys.modules.items()):
        if name.startswith("kernels.") and f"_{_SWITCH}" in getattr(module, "__dict__", ()):
            setattr(module, f"_{_SWITCH}", value)
