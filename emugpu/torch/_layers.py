"""Which layer of the user's model is running."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

_NO_LAYER = "(no module)"


class LayerNames:
    """A layer's name is the outermost module's class, then its path in `named_modules()`."""

    def __init__(self, on_another_thread: Callable[[Any], None]) -> None:
        self._on_another_thread = on_another_thread
        self._thread = threading.get_ident()
        self._names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._roots: Counter[str] = Counter()
        self._running: list[tuple[Any, str]] = []
        self._by_autograd_node: dict[int, str] = {}

    @contextmanager
    def tracking(self) -> Iterator[None]:
        with (
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave, always_call=True),
        ):
            yield

    def current(self, args: Any) -> str:
        """The layer of the operator that is being dispatched."""
        node = torch._C._current_autograd_node()
        if node is not None and not self._running:
            return f"{self._by_autograd_node.get(node._sequence_nr(), _NO_LAYER)} (backward)"
        name = self._running[-1][1] if self._running else _NO_LAYER
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in args):
            # Autograd has just made this operator's node.
            self._by_autograd_node[torch.autograd._get_sequence_nr() - 1] = name
        return name

    def _enter(self, module: Any, _: Any) -> None:
        if threading.get_ident() != self._thread:
            self._on_another_thread(module)
            return
        if module not in self._names:
            root = type(module).__name__
            self._roots[root] += 1
            prefix = root if self._roots[root] == 1 else f"{root}#{self._roots[root]}"
            for name, child in module.named_modules(prefix=prefix):
                self._names.setdefault(child, name)
        self._running.append((module, self._names[module]))

    def _leave(self, module: Any, *_: Any) -> None:
        if (
            threading.get_ident() == self._thread
            and self._running
            and self._running[-1][0] is module
        ):
            self._running.pop()
