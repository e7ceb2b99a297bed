"""Python kernels for chosen operators, in PyTorch's own dispatcher.

They stand at the last key before a back end's kernel. So autocast, autograd, subclasses and other
modes have all had their turn, and no other operator is touched or slowed.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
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

# Another thread may still be inside a kernel when it is withdrawn, so it outlives that.
_withdrawn: deque[list[Any]] = deque(maxlen=64)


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


@contextmanager
def registered(kernels: Mapping[tuple[Any, str], Callable[..., Any]]) -> Iterator[None]:
    """Each kernel serves its operator and key, for the whole process. It gets the key set first."""
    namespaces = {op.namespace for op, _ in kernels}
    libraries = {name: torch.library.Library(name, "IMPL") for name in namespaces}
    kept = []
    try:
        for (op, key), kernel in kernels.items():
            libraries[op.namespace].impl(op, kernel, key, with_keyset=True)
            kept.append(torch.library.get_kernel(op, key))
        yield
    finally:
        _withdrawn.append(kept)
        for library in libraries.values():
            library._destroy()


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
