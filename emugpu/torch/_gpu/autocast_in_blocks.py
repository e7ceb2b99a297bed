"""Inside `emulate`, host tensors stand for the GPU's, so the two devices have one autocast.

Models ask for the autocast of their input's device, and turn it off where they need f32.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from emugpu.patching import wrap
from emugpu.torch._dispatcher import ProcessWideChange
from emugpu.torch._this_thread import _this

_GPUS = ("cuda", "xpu")
_States = list[tuple[str, bool, Any]]  # a device, whether its autocast is on, and its type


class _Entered(threading.local):
    """Each autocast that this thread is in, and the other devices' states before it."""

    def __init__(self) -> None:
        self.stack: list[tuple[Any, _States]] = []


_entered = _Entered()


@contextmanager
def one_autocast() -> Iterator[None]:
    """Enter this after a block has opened, which may be under an autocast already."""
    leader = next(filter(torch.is_autocast_enabled, (*_GPUS, "cpu")), None)
    with _joined:
        states = _copy_to_others(leader)
        try:
            yield
        finally:
            _restore(states)


def _copy_to_others(leader: str | None) -> _States:
    """Give the block's other devices this one's autocast, and return what they had."""
    if _this.runner is None or not _this.emulates_host or leader not in (*_GPUS, "cpu"):
        return []
    # A GPU that PyTorch has no back end for gets CUDA's rules, once a GPU's are asked for.
    has_gpus_rules = leader != "cpu" or torch.is_autocast_enabled("cuda")
    gpu = _this.runner.backend or ("cuda" if has_gpus_rules else "cpu")
    others = sorted({"cpu", gpu} - {leader})
    states: _States = [
        (x, torch.is_autocast_enabled(x), torch.get_autocast_dtype(x)) for x in others
    ]
    is_on, dtype = torch.is_autocast_enabled(leader), torch.get_autocast_dtype(leader)
    _restore([(x, is_on, dtype if is_on else own) for x, _, own in states])
    return states


def _restore(states: _States) -> None:
    for device, is_on, dtype in states:
        torch.set_autocast_dtype(device, dtype)
        torch.set_autocast_enabled(device, is_on)


def _init(
    original: Any, self: Any, /, device_type: Any, dtype: Any = None, *args: Any, **kwargs: Any
) -> None:
    if _this.emulates_host and device_type == "cuda" and not torch.cuda.is_available():
        # PyTorch would turn it off.
        original(self, "cpu", dtype or torch.get_autocast_dtype("cuda"), *args, **kwargs)
        self.device = "cuda"
    else:
        original(self, device_type, dtype, *args, **kwargs)


def _enter(original: Any, self: Any, /) -> Any:
    entered = original(self)
    _entered.stack.append((self, _copy_to_others(self.device)))
    return entered


def _exit(original: Any, self: Any, /, *error: Any) -> Any:
    if _entered.stack and _entered.stack[-1][0] is self:
        _restore(_entered.stack.pop()[1])
    return original(self, *error)


def _join(undo: ExitStack) -> None:
    for name, function in (("__init__", _init), ("__enter__", _enter), ("__exit__", _exit)):
        wrap(undo, torch.autocast, name, function)


_joined = ProcessWideChange(_join)
