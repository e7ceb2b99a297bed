"""Private: helpers for optional imports, environment variables, and reading and writing files."""

from __future__ import annotations

import importlib
import io
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from emugpu.errors import InvalidProblem, Unsupported

STANDARD_OUTPUT = "-"
OUTPUT_EVENT = "emugpu.output"
"""The audit event that `replacing` raises with its path. A hook can raise to refuse the write."""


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
def environment(**variables: str) -> Iterator[None]:
    """Set environment variables for a `with` block, and for any process started in it."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def read_limited(path: Path, limit: int) -> bytes:
    """Read a file, pipe or device. Raises `InvalidProblem` if it has more than `limit` bytes."""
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


def replacing(path: Path) -> AbstractContextManager[BinaryIO]:
    """Open a file that atomically replaces `path` if the `with` block raises no exception.

    An unwritable path fails on entry, before any work is done. The content is buffered in an
    unnamed temporary file, so a killed process leaves nothing behind. `-` (standard output), a
    device or a pipe is written to instead of replaced.
    """
    sys.audit(OUTPUT_EVENT, path)
    return updating(path)


@contextmanager
def updating(path: Path) -> Iterator[BinaryIO]:
    """Like `replacing`, for a file that a command is meant to read and to write several times."""
    is_stream = path.exists() and not path.is_file() and not path.is_dir()
    if str(path) == STANDARD_OUTPUT or is_stream:
        with path.open("wb") if is_stream else nullcontext(sys.stdout.buffer) as stream:
            yield (whole := io.BytesIO())
            stream.write(whole.getbuffer())
            stream.flush()
        return
    target = Path(os.path.realpath(path))
    if os.path.lexists(target) and not (target.is_file() and os.access(target, os.W_OK)):
        raise InvalidProblem(f"cannot write {path}: it is not a writable file")
    with _writing(path):
        content = tempfile.TemporaryFile(dir=target.parent)  # noqa: SIM115
    try:
        yield cast(BinaryIO, _Output(path, content))
        with _writing(path), _termination_deferred():
            _replace(target, content)
    finally:
        with suppress(OSError):  # closing repeats a write that has failed
            content.close()


class _Output(io.BufferedIOBase):
    """Writes to `content`, with errors that name `path`."""

    def __init__(self, path: Path, content: BinaryIO) -> None:
        self._path, self._content = path, content

    def write(self, data: Any) -> int:
        with _writing(self._path):
            return self._content.write(data)


def _replace(target: Path, content: BinaryIO) -> None:
    """Copy `content` to a new file beside `target`, and rename it over `target`."""
    draft = target.with_name(f".emugpu-{secrets.token_hex(8)}")
    try:
        content.seek(0)
        with draft.open("xb") as file:
            shutil.copyfileobj(content, file)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Turn an OSError into an error that names the user's path, and not a temporary file."""
    try:
        yield
    except OSError as error:
        raise InvalidProblem(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _termination_deferred() -> Iterator[None]:
    """Delay SIGTERM and SIGHUP until the block ends, since they would skip `finally` clauses."""
    is_main = threading.current_thread() is threading.main_thread()  # no other may set handlers
    caught: list[int] = []
    handlers = {
        each: signal.signal(each, lambda number, _: caught.append(number))
        for each in ((signal.SIGTERM, signal.SIGHUP) if is_main else ())
    }
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        for number in caught:
            signal.raise_signal(number)
