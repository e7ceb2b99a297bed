"""The `emulate` block that the current thread is in, and the virtual GPU that it sees."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from emugpu.torch._gpu.keys import keys_off
from emugpu.torch._gpu.memory import is_on_gpu
from emugpu.torch._thread_dispatch import is_intercepting, set_intercepting

if TYPE_CHECKING:
    from emugpu.torch._gpu.virtual_gpu import VirtualGpu
    from emugpu.torch._operator_runner import OperatorRunner
    from emugpu.torch._products import MatmulRunner


class _ThisThread(threading.local):
    """A thread with no block of its own has runners only during an operator on the GPU."""

    runner: MatmulRunner | None = None  # of the innermost `emulate` block
    operators: OperatorRunner | None = None  # unless it emulates only products
    gpu: VirtualGpu | None = None  # that block's
    is_busy = False  # inside an intercepted operator, whose inner calls pass through
    emulates_host = False  # inside a block, where plain CPU tensors are emulated too
    is_gpu_call = False  # inside an operator on the virtual GPU, whose temporaries are not marked


_this = _ThisThread()
open_gpus: list[VirtualGpu] = []  # that of `emugpu exec`, then those of the blocks on any thread


def current_gpu() -> VirtualGpu | None:
    """The GPU of this thread's block, or else the latest that is open."""
    return _this.gpu or next(reversed(open_gpus), None)


def is_emulated(tensor: Any) -> bool:
    """Whether the tensor gets the GPU's arithmetic."""
    return is_on_gpu(tensor) or (tensor.is_cpu and (_this.emulates_host or _this.is_gpu_call))


@contextmanager
def not_emulated() -> Iterator[None]:
    """Leave every operator to PyTorch, and out of the report. Every tensor is on the CPU."""
    was_busy, was_intercepting = _this.is_busy, is_intercepting()
    _this.is_busy = True
    set_intercepting(False)
    try:
        with keys_off():
            yield
    finally:
        _this.is_busy = was_busy
        set_intercepting(was_intercepting)
