"""Registers Python kernels for the matmul operators in PyTorch's dispatcher.

They use the last dispatch key before a back end's kernel. So autocast, autograd, subclasses and
other modes have already run, and no other operator is affected or slowed.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial, reduce
from operator import or_
from typing import Any

import torch

LAST_KEY = "BackendSelect"
BACKEND_KEYS = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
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


class Libraries(dict[str, Any]):
    """The `torch.library.Library` that holds our kernels for each namespace, made on first use."""

    def __missing__(self, namespace: str) -> Any:
        return self.setdefault(namespace, torch.library.Library(namespace, "IMPL"))


_libraries = Libraries()
_registered: set[tuple[str, str]] = set()


def product_operators() -> list[Any]:
    """Every loaded operator that multiplies matrices itself, and not by calling others."""
    names = filter(_has_product_name, torch._C._dispatch_get_all_op_names())
    return [op for op in map(_interceptable_operator, names) if op is not None]


@cache
def _has_product_name(qualified: str) -> bool:
    words = set(qualified.partition("::")[2].partition(".")[0].split("_"))
    is_other = bool(words & _NOT_PRODUCTS) or qualified == "aten::linear.out"  # it calls addmm
    is_gpus_packing = qualified == "aten::_convert_weight_to_int4pack"  # which no CPU has
    return is_gpus_packing or (bool(words & _PRODUCT_WORDS) and not is_other)


def _interceptable_operator(qualified: str) -> Any:
    """The operator, or None if it cannot be intercepted. Not cached: users redefine operators."""
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, qualified)
    if has_kernel(LAST_KEY) or (has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU")):
        return None
    return operator_named(qualified)


def operator_named(qualified: str) -> Any:
    """The overload with a name such as "aten::add.Tensor", or None if it has no schema."""
    namespace, _, name = qualified.partition("::")
    name, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name, None), overload or "default", None)


def key_bits(*names: str) -> int:
    """The `raw_repr` of a set of dispatch keys, which is quicker to test than the set."""
    sets = (torch._C.DispatchKeySet(torch._C._parse_dispatch_key(name)) for name in names)
    return int(reduce(or_, sets).raw_repr())


def name_of(op: Any) -> str:
    return str(op.overloadpacket).removeprefix("aten.")


def register(op: Any, key: str, kernel: Callable[..., Any]) -> None:
    """Register `kernel(key_set, *args)` for an operator and dispatch key, in the whole process."""
    if (op.name(), key) in _registered:
        return
    _libraries[op.namespace].impl(op, kernel, key, with_keyset=True)
    _registered.add((op.name(), key))


def unregister_if_single_threaded() -> None:
    """Remove every kernel, unless another thread exists that could be about to call one.

    The dispatcher chooses a call's keys first and looks up their kernels later, without a lock or
    the GIL. Removing a kernel between those two steps makes the call fail.
    """
    if len(sys._current_frames()) == 1:
        _registered.clear()
        while _libraries:
            _libraries.popitem()[1]._destroy()


class ProcessWideChange:
    """A context manager whose change is made on the first entry and undone on the last exit."""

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
