"""Runs a Triton kernel that is launched on the GPU's tensors inside an `emulate` block."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from functools import partial
from typing import Any

import emugpu.triton
from emugpu.patching import when_imported, wrap
from emugpu.torch._calls import tensors_in
from emugpu.torch._gpu.tensors import gpu_of
from emugpu.torch._gpu.virtual_gpu import VirtualGpu

_lock = threading.RLock()  # Triton has one driver for all threads.


def install(undo: ExitStack) -> None:
    when_imported(undo, "triton.runtime.autotuner", partial(_watch_launches, undo))
    when_imported(undo, "triton.runtime.interpreter", partial(_watch_the_interpreter, undo))


def _watch_launches(undo: ExitStack, autotuner: Any) -> None:
    for kind in (autotuner.JITFunction, autotuner.Autotuner):
        wrap(undo, kind, "run", _launch)


def _watch_the_interpreter(undo: ExitStack, interpreter: Any) -> None:
    wrap(undo, interpreter.InterpretedFunction, "run", _launch_compiled)


def _launch(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    gpu = _gpu_among(*args, *kwargs.values())
    with _lock, ExitStack() as block:
        if gpu is not None and not emugpu.triton.is_emulating():
            block.enter_context(emugpu.triton.emulate(gpu.hardware, gpu.race_seed))
        return original(*args, **kwargs)


def _launch_compiled(original: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The interpreter has the host's arithmetic. Inside `emulate`, its kernels are compiled."""
    gpu = _gpu_among(*args, *kwargs.values())
    if gpu is None:
        return original(kernel, *args, **kwargs)
    with _lock, emugpu.triton.emulate(gpu.hardware, gpu.race_seed):
        return kernel.run(*args, **kwargs)


def _gpu_among(*arguments: Any) -> VirtualGpu | None:
    # A tensor descriptor, or the result of `triton.reinterpret`, holds its tensor as `base`.
    tensors = tensors_in([getattr(x, "base", x) for x in arguments])
    return next(filter(None, map(gpu_of, tensors)), None)
