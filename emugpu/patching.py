"""Private: replaces another library's attributes, reversibly and so that its tables still work."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, update_wrapper
from importlib.machinery import PathFinder
from types import MethodType
from typing import Any


def replace(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    """Set an attribute of a module or a class until `undo` closes."""
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, value)


class Wrapper:
    """Calls `function(original, ...)`, and passes for `original` in tables and type checks."""

    def __init__(self, original: Any, function: Callable[..., Any]) -> None:
        update_wrapper(self, original)
        self._original, self._function = original, function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._original, *args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        is_method = instance is not None and hasattr(self._original, "__get__")
        return MethodType(self, instance) if is_method else self

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._original.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_original"], name)

    def __eq__(self, other: object) -> bool:
        return bool(self._original == getattr(other, "_original", other))

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> Any:
        return _same, (self._original,)


def wrap(undo: ExitStack, owner: Any, name: str, function: Callable[..., Any]) -> None:
    """Send calls of a function or a method to `function(original, ...)`."""
    replace(undo, owner, name, Wrapper(getattr(owner, name), function))


def replace_getter(undo: ExitStack, owner: type, name: str, get: Callable[[Any], Any]) -> None:
    """Replace how an attribute of a C class is read."""
    original = getattr(owner, name)

    class Getter(property):
        __name__, __objclass__ = name, original.__objclass__

    replace(undo, owner, name, Getter(get, original.__set__, original.__delete__))


def class_like(
    original: type, construct: Callable[..., Any], is_instance: Callable[[Any], bool] | None = None
) -> type:
    """A class that passes for `original`, whose constructor cannot be replaced."""

    class Like(type):
        def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
            if not bases:
                return super().__new__(cls, name, bases, namespace)
            # A program's subclass derives from the real class.
            return type(name, tuple(original if x == original else x for x in bases), namespace)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return construct(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return is_instance(instance) if is_instance else isinstance(instance, original)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return issubclass(subclass, original)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

        def __eq__(cls, other: object) -> bool:
            return other is cls or original == other

        def __hash__(cls) -> int:
            return hash(original)

    like: type = Like(original.__name__, (), {"__module__": original.__module__})
    return like


def when_imported(undo: ExitStack, name: str, change: Callable[[Any], None]) -> None:
    """Call `change` with a module that is slow to import, if the program ever imports it."""

    def run_and_change(run: Callable[[Any], None], module: Any) -> None:
        run(module)
        change(module)

    class Finder:
        @staticmethod
        def find_spec(fullname: str, path: Any = None, target: Any = None) -> Any:
            spec: Any = PathFinder.find_spec(fullname, path) if fullname == name else None
            if spec is not None:
                spec.loader.exec_module = partial(run_and_change, spec.loader.exec_module)
            return spec

    if name in sys.modules:
        change(sys.modules[name])
    else:
        sys.meta_path.insert(0, Finder)
        undo.callback(sys.meta_path.remove, Finder)


def _same(value: Any) -> Any:
    return value
