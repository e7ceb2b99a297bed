"""The `emulate` block that the current thread is in."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from emugpu.torch._operator_runner import OperatorRunner
from emugpu.torch._products import MatmulRunner
from emugpu.torch._thread_dispatch import is_intercepting, set_intercepting


class _ThisThread(threading.local):
    runner: MatmulRunner | None = None  # of the innermost `emulate` block
    operators: OperatorRunner | None = None  # unless it emulates only products
    is_busy = False  # inside an intercepted operator, whose inner calls pass through


_this = _ThisThread()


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
