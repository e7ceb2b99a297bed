"""Private: what the package needs from the system around it."""

from __future__ import annotations

import importlib
import io
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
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


def read_limited(path: Path, limit: int) -> bytes:
    """The content of a file, a pipe or a device, unless it has more than `limit` bytes."""
    content = bytearray()
    try:
        with path.open("rb") as file:
            # In pieces, because `read(limit)` would allocate the limit for the smallest file.
            while len(content) <= limit and (piece := file.read(2**16)):
                content += piece
    except OSError as error:
        raise InvalidProblem(f"cannot read {path}: {error.strerror}") from None
    if len(content) > limit:
        raise InvalidProblem(f"{path} is larger than the limit of {limit / 2**20:g} MiB")
    return bytes(content)


STANDARD_OUTPUT = "-"


class _Diverted(io.TextIOBase):
    """Takes the place of `sys.stdout`: text goes to standard error, and `buffer` stays."""

    def __init__(self) -> None:
        self.buffer = sys.stdout.buffer

    def write(self, text: str) -> int:
        return sys.stderr.write(text)


def reports_to_stderr() -> AbstractContextManager[object]:
    """For a block in which standard output is a file that `replacing` writes."""
    return redirect_stdout(_Diverted())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends well.

    It is opened on entry, so a path that cannot be written fails before any work is done. `-`, a
    device or a pipe is not replaced, but gets the content at the end.
    """
    is_stream = path.exists() and not path.is_file() and not path.is_dir()
    if str(path) == STANDARD_OUTPUT or is_stream:
        with path.open("wb") if is_stream else nullcontext(sys.stdout.buffer) as stream:
            yield (content := io.BytesIO())
            stream.write(content.getbuffer())
            stream.flush()
        return
    target = Path(os.path.realpath(path))
    if os.path.lexists(target) and not (target.is_file() and os.access(target, os.W_OK)):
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
