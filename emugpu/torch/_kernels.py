"""Python kernels for chosen operators, in PyTorch's own dispatcher.

They stand at the last key before a back end's kernel. So autocast, autograd, subclasses and other
modes have all had their turn, and no other operator is touched or slowed.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import torch

LAST_KEY = "BackendSelect"
BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
"""The keys of the back ends' own kernels."""

# An operator with one of these words in its name multiplies matrices.
_PRODUCT_WORDS = frozenset(
    (
        *("mm", "bmm", "addmm", "addbmm", "baddbmm", "mv", "addmv", "dot", "vdot", "matmul"),
        *("smm", "hspmm", "sspaddmm", "gemm", "linear", "qlinear", "trilinear", "cdist"),
        *("euclidean", "conv", "conv1d", "conv2d", "conv3d", "qconv", "qconv1d", "qconv2d"),
        *("qconv3d", "convolution", "attention", "transformer", "rnn", "lstm", "gru"),
    )
)
_NOT_PRODUCTS = frozenset(("prepack", "unpack", "pack", "reorder", "flatten", "cell"))

_libraries: dict[str, torch.library.Library] = {}  # by namespace
_served: set[tuple[str, str]] = set()


def product_operators() -> list[Any]:
    """Every loaded operator that multiplies matrices itself, and not by calling others."""
    names = filter(_sounds_like_a_product, torch._C._dispatch_get_all_op_names())
    return [op for op in map(_with_own_kernel, names) if op is not None]


@cache
def _sounds_like_a_product(qualified: str) -> bool:
    words = set(qualified.partition("::")[2].partition(".")[0].split("_"))
    is_other = bool(words & _NOT_PRODUCTS) or qualified == "aten::linear.out"  # it calls addmm
    return bool(words & _PRODUCT_WORDS) and not is_other


def _with_own_kernel(qualified: str) -> Any:
    """The operator, or None. It is looked up each time, since users redefine their own."""
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, qualified)
    if has_kernel(LAST_KEY) or (has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU")):
        return None
    namespace, _, name = qualified.partition("::")
    name, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name, None), overload or "default", None)


def name_of(op: Any) -> str:
    return str(op.overloadpacket).removeprefix("aten.")


def register(op: Any, key: str, kernel: Callable[..., Any]) -> None:
    """The kernel serves its operator and key, for the whole process. It gets the key set first."""
    if (op.name(), key) in _served:
        return
    if op.namespace not in _libraries:
        _libraries[op.namespace] = torch.library.Library(op.namespace, "IMPL")
    _libraries[op.namespace].impl(op, kernel, key, with_keyset=True)
    _served.add((op.name(), key))


def withdraw_if_alone() -> None:
    """Remove every kernel, unless another thread could be on its way to one.

    The dispatcher chooses a call's keys first and looks up their kernels later, without a lock or
    the GIL. A kernel that goes in between makes that call fail.
    """
    if len(sys._current_frames()) == 1:
        _served.clear()
        while _libraries:
            _libraries.popitem()[1]._destroy()


class Shared:
    """A change to the process. The first thread to enter makes it, and the last undoes it."""

    def __init__(self, make: Callable[[ExitStack], None]) -> None:
        self._make, self._undo, self._lock, self._users = make, ExitStack(), threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                with ExitStack() as undo:
                    self._make(undo)
                    self._undo = undo.pop_all()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()
