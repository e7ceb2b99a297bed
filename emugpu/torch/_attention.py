"""Making PyTorch compute attention as separate products.

Its switches belong to the process, so the first block to enter sets them, and the last to leave
puts them back.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

_lock = threading.Lock()
_threads: list[int] = []
_undo = ExitStack()


def is_emulating() -> bool:
    return threading.get_ident() in _threads


@contextmanager
def unfused_attention() -> Iterator[None]:
    with _lock:
        if not _threads:
            _set_switches()
        _threads.append(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _threads.remove(threading.get_ident())
            if not _threads:
                _undo.close()


def _set_switches() -> None:
    mha, cuda = torch.backends.mha, torch.backends.cuda
    _undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
    mha.set_fastpath_enabled(False)
    # Without this, which the CPU obeys too, 16-bit attention is widened to f32.
    keep_narrow = cuda.allow_fp16_bf16_reduction_math_sdp
    _undo.callback(keep_narrow, cuda.fp16_bf16_reduction_math_sdp_allowed())
    keep_narrow(True)
    _undo.enter_context(sdpa_kernel(SDPBackend.MATH))
