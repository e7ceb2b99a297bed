"""Runs at the start of every Python under `emugpu exec`, and waits for PyTorch or Triton.

That Python may be an old one, or lack emugpu. So this file keeps to the syntax of 3.6, and
at first imports only modules that every start has already loaded.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OLDEST_TORCH = (2, 9)


class _Watcher:
    """An import finder that starts the virtual GPU once a watched module has been imported."""

    def __init__(self, backend: str, settings: str) -> None:
        self._is_required, self._settings = backend == "cuda", settings
        self._watched = {"torch", "torch._dynamo", "triton"}
        self._searching: set[str] = set()
        self._imported: list[Any] = []
        self._depth = 0
        self._failure: BaseException | None = None

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        # Another tool's finder may ask every finder in turn, as this one does.
        if name not in self._watched or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = (x for x in sys.meta_path if hasattr(x, "find_spec"))
            spec: Any = next(filter(None, (x.find_spec(name, path, target) for x in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self)
        return spec

    def load(self, loader: "Any", module: "Any") -> None:
        if self._failure is not None:
            raise self._failure  # PyTorch would crash if it were imported a second time.
        self._depth += 1
        try:
            loader.exec_module(module)
            self._imported.append(module)
            # These modules import each other, so only the outermost import finds them all whole.
            while self._depth == 1 and self._imported:
                self._start(self._imported.pop())
        finally:
            self._depth -= 1

    def start_imported(self) -> None:
        """A .pth file runs before this module, and may have imported PyTorch."""
        for name in sorted(self._watched & set(sys.modules)):
            self._start(sys.modules[name])

    def _start(self, module: "Any") -> None:
        if module.__name__ not in self._watched:
            return
        import gc

        starts, was_collecting = None, gc.isenabled()
        gc.disable()  # One pass over PyTorch's objects would add a fifth to the start.
        try:
            starts = _starts_for(module)
            starts[module.__name__](module, self._settings)
        except Exception as error:
            if starts is None and not self._is_required:  # The program may only want OpenCL.
                self._watched.clear()
                return
            # Not an ImportError, which many programs take as a reason to skip their GPU's work.
            self._failure = RuntimeError(
                f"emugpu exec cannot give {sys.executable} a virtual GPU: {error}"
            )
            raise self._failure from error
        finally:
            if was_collecting:
                gc.enable()


class _Loader:
    """Stands in for a module's own loader, until the module runs."""

    def __init__(self, loader: "Any", watcher: _Watcher) -> None:
        self._loader, self._watcher = loader, watcher

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._watcher.load(self._loader, module)


def _starts_for(module: "Any") -> "Any":
    if module.__name__ == "torch":
        release = tuple(int(part) for part in module.__version__.split(".")[:2])
        if release < _OLDEST_TORCH:
            oldest = ".".join(map(str, _OLDEST_TORCH))
            raise ImportError(f"it has PyTorch {module.__version__}; install {oldest} or later")
    try:
        from emugpu.cli.in_program import STARTS
    except ImportError as error:
        raise ImportError(f"{error}; install emugpu in that environment too") from None
    return STARTS


def _run_the_hidden_sitecustomize() -> None:
    folder, this = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    _backend, _, _settings = os.environ.get("EMUGPU_EXEC", "").partition(":")
    if _backend:
        _watcher = _Watcher(_backend, _settings)
        sys.meta_path.insert(0, _watcher)
        _watcher.start_imported()
    _run_the_hidden_sitecustomize()
