"""Sends one thread's operators to a Python handler, just before PyTorch's own kernels.

The handler sits at a dispatch key that no tensor has, and that a thread turns on for itself. So
other threads never see it, and neither does this one afterwards. The key counts as a back end's:
autograd, subclasses and modes have already run, and composite operators have been taken apart.
A `TorchDispatchMode` would not do, since composite operators take other paths under one.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from emugpu.torch._dispatcher import Libraries, operator_named
from emugpu.torch._exact_operators import is_exact_anywhere

_KEY_NAME = "FPGA"  # PyTorch has no kernel for it, and it comes right before the CPU's
_KEY = torch._C._parse_dispatch_key(_KEY_NAME)
_LATER_KEYS = torch._C._dispatch_keyset_full_after(_KEY)
_BACKENDS = ("CPU", "Meta", "CUDA", "XPU", "MPS")
_COMPOSITES = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}

is_intercepting = partial(torch._C._dispatch_tls_is_dispatch_key_included, _KEY)
set_intercepting = partial(torch._C._dispatch_tls_set_dispatch_key_included, _KEY)


class ThreadDispatch:
    """Calls `handler(keys, op, *args, **kwargs)` for each operator that is not exact anywhere."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self._handler, self._lock = handler, threading.Lock()
        self._libraries = Libraries()
        self._seen: set[str] = set()

    def register_new_operators(self) -> None:
        with self._lock:
            if not self._libraries:
                self._libraries["_"].fallback(self._handler, _KEY_NAME, with_keyset=True)
            new = set(torch._C._dispatch_get_all_op_names()) - self._seen
            for name in new:
                if (kernel := self._kernel_for(name)) is not None:
                    self._libraries[name.partition("::")[0]].impl(
                        name, kernel, _KEY_NAME, with_keyset=True
                    )
            self._seen |= new

    def _kernel_for(self, name: str) -> Any:
        """The operator's own kernel at the key, or None where the default is right.

        The default is a composite kernel if there is one, and otherwise the handler.
        """
        namespace, _, overload = name.partition("::")
        has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
        if not _has_own_kernel(name, *_BACKENDS):
            return None
        op = operator_named(name) if namespace == "aten" else None  # users redefine their own
        is_exact = op is not None and is_exact_anywhere(overload)
        if op is not None and is_handled(op):
            return lambda keys, *args, **kwargs: self._handler(keys, op, *args, **kwargs)
        # A composite kernel at the key would hide the back ends' own.
        if not is_exact and not any(map(has_kernel, _COMPOSITES)):
            return None
        if op is not None and has_kernel("BackendSelect"):  # which does not skip a fallthrough
            return lambda keys, *args, **kwargs: pytorch_kernel(keys, op, *args, **kwargs)
        return torch.library.fallthrough_kernel


@cache
def is_handled(op: Any) -> bool:
    """Whether the handler gets an aten operator's calls."""
    name = op.name()
    return _has_own_kernel(name, "CPU") and not is_exact_anywhere(name.removeprefix("aten::"))


def _has_own_kernel(name: str, *backends: str) -> bool:
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    # A CPU build has only a loop for each of these, where CUDA has a kernel.
    is_foreach = name.startswith("aten::_foreach_")
    has_backend = is_foreach or any(map(has_kernel, backends))
    return has_backend and not has_kernel("CompositeImplicitAutograd")


def pytorch_kernel(keys: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run the kernel that the call would have reached without the handler."""
    return redispatch(keys & _LATER_KEYS, op, *args, **kwargs)


def redispatch(keys: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    # A number that PyTorch wrapped in a tensor reaches Python bare, and must be wrapped again.
    numbers = [at for at in _tensor_positions(op) if at < len(args) and _is_number(args[at])]
    if numbers and torch._C._should_allow_numbers_as_tensors(op._opname):
        return op._op_dk(keys.highestPriorityTypeId(), *args, **kwargs)
    if numbers:
        args = tuple(_wrapped(x, args) if at in numbers else x for at, x in enumerate(args))
    return op.redispatch(keys, *args, **kwargs)


@cache
def _tensor_positions(op: Any) -> tuple[int, ...]:
    types = (str(argument.type) for argument in op._schema.arguments)
    return tuple(at for at, type_ in enumerate(types) if type_ in ("Tensor", "Optional[Tensor]"))


def _is_number(value: Any) -> bool:
    return value is not None and not isinstance(value, torch.Tensor)


def _wrapped(number: Any, args: tuple[Any, ...]) -> Any:
    """A 0-d tensor that promotes the call's type as the number would."""
    tensor = torch.scalar_tensor(number, dtype=_WIDEST.get(type(number)), device="cpu")
    other = next((x for x in args if isinstance(x, torch.Tensor)), tensor)
    promoted = torch.result_type(other, number)
    return tensor if torch.result_type(other, tensor) == promoted else tensor.to(promoted)
