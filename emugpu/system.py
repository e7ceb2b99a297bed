"""Private: what the package needs from the system around it."""

from __future__ import annotations

import importlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from emugpu.errors import InvalidProblem, Unsupported


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Unsupported(
            f"this needs {module.partition('.')[0]} ({error}); "
            f"in emugpu's checkout, run: pip install '.[{extra}]'"
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends well.

    It is opened on entry, so a path that cannot be written fails before any work is done.
    """
    target = path.resolve()
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise InvalidProblem(f"cannot write {path}: it is not a writable file")
    draft = target.with_name(f".emugpu-{secrets.token_hex(8)}")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise InvalidProblem(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
