"""Keeps transformers from downloading compiled kernels for a model on the GPU, which cannot run."""

from __future__ import annotations

import os
from contextlib import ExitStack

from emugpu.system import environment


def install(undo: ExitStack) -> None:
    if "USE_HUB_KERNELS" not in os.environ:
        undo.enter_context(environment(USE_HUB_KERNELS="NO"))
