"""Names the layers of the user's model. The running one is found from the call stack."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

_NO_LAYER = "(no module)"
_CALL = torch.nn.Module._call_impl.__code__
_RECURRENT = torch.nn.RNNBase, torch.nn.RNNCellBase

ModuleCall = tuple[str, int]
"""A module's name, and how many of its calls came before."""
Hook = Callable[[ModuleCall, Any], Any]
"""Receives a module call's arguments or result, and may return a replacement for them."""


def running_modules() -> Iterator[Any]:
    """The modules that this thread is inside, the innermost first."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_code is _CALL:
            yield frame.f_locals["self"]
        frame = frame.f_back


def innermost_module() -> Any:
    """The first of `running_modules`, or None. Every operator asks, and a generator is slow."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code is not _CALL:
        frame = frame.f_back
    return None if frame is None else frame.f_locals["self"]


def innermost_class() -> str:
    return next((type(module).__name__ for module in running_modules()), _NO_LAYER)


def is_fused_on_a_gpu(module: Any) -> bool:
    """Whether PyTorch has a GPU kernel for the whole module, where the CPU runs its operators."""
    if isinstance(module, torch.nn.MultiheadAttention):
        return not module.training and module.batch_first
    return isinstance(module, _RECURRENT)


class LayerNames:
    """Names each layer by the outermost module's class, then its path in `named_modules()`."""

    def __init__(self) -> None:
        self._names: dict[int, tuple[weakref.ref[Any], str]] = {}  # a module may not be hashable
        self._roots: Counter[str] = Counter()
        self._by_autograd_node: dict[int, str] = {}

    def current(self, args: Any) -> tuple[str, bool]:
        """The layer of the operator being dispatched, and whether this is the backward pass."""
        return self.inside(innermost_module(), args)

    def inside(self, module: Any, args: Any) -> tuple[str, bool]:
        """`current`, given the innermost module."""
        node = torch._C._current_autograd_node()
        if node is not None and module is None:
            return f"{self._by_autograd_node.get(node._sequence_nr(), _NO_LAYER)} (backward)", True
        name = _NO_LAYER if module is None else self._name(module) or self._name_all()
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in args):
            # Autograd has just made this operator's node.
            self._by_autograd_node[torch.autograd._get_sequence_nr() - 1] = name
        return name, False

    def _name(self, module: Any) -> str | None:
        known = self._names.get(id(module))
        return known[1] if known is not None and known[0]() is module else None

    def _name_all(self) -> str:
        """Name every running module, and return the innermost's name."""
        for module in reversed(list(running_modules())):
            if self._name(module) is None:
                root = type(module).__name__
                self._roots[root] += 1
                prefix = root if self._roots[root] == 1 else f"{root}#{self._roots[root]}"
                for name, child in named_modules(module, prefix):
                    if self._name(child) is None:
                        self._names[id(child)] = weakref.ref(child), name
        return self._names[id(module)][1]


def named_modules(module: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Like `Module.named_modules`, but also for modules that are not hashable."""
    pending, seen = [(name, module)], set()
    while pending:
        name, module = pending.pop()
        if module is not None and id(module) not in seen:
            seen.add(id(module))
            yield name, module
            pending += [(f"{name}.{key}", x) for key, x in reversed(module._modules.items())]


@contextmanager
def hooked(model: Any, root: str, before: Hook | None, after: Hook) -> Iterator[None]:
    """Call `before` with each module call's `(args, kwargs)`, and `after` with its result."""
    entered: Counter[str] = Counter()
    running: list[ModuleCall] = []

    def enter(name: str, _: Any, args: Any, kwargs: Any) -> Any:
        running.append((name, entered[name]))
        entered[name] += 1
        return before and before(running[-1], (args, kwargs))

    with ExitStack() as hooks:
        for name, module in named_modules(model, root):
            enter_this = partial(enter, name)
            hooks.enter_context(
                module.register_forward_pre_hook(enter_this, prepend=True, with_kwargs=True)
            )
            hooks.enter_context(module.register_forward_hook(lambda *x: after(running.pop(), x[2])))
        yield
