"""The `emulate` block that the current thread is in."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from emugpu.torch._gpu.memory import is_on_gpu
from emugpu.torch._thread_dispatch import is_intercepting, set_intercepting

if TYPE_CHECKING:
    from emugpu.torch._operator_runner import OperatorRunner
    from emugpu.torch._products import MatmulRunner


class _ThisThread(threading.local):
    runner: MatmulRunner | None = None  # of the innermost `emulate` block
    operators: OperatorRunner | None = None  # unless it emulates only products
    is_busy = False  # inside an intercepted operator, whose inner calls pass through
    emulates_host = True  # as `emulate` does, and `emugpu exec` does not
    is_gpu_call = False  # inside an operator on the virtual GPU, whose temporaries are not marked


_this = _ThisThread()


def is_emulated(tensor: Any) -> bool:
    """Whether the tensor gets the GPU's arithmetic."""
    return is_on_gpu(tensor) or (tensor.is_cpu and (_this.emulates_host or _this.is_gpu_call))


@contextmanager
def not_emulated() -> Iterator[None]:
    """Leave every operator to PyTorch, and out of the report."""
    was_busy, was_intercepting = _this.is_busy, is_intercepting()
    _this.is_busy = True
    set_intercepting(False)
    try:
        yield
    finally:
        _this.is_busy = was_busy
        set_intercepting(was_intercepting)
