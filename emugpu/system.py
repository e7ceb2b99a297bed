"""Private: what the package needs from the system around it."""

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
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from emugpu.errors import InvalidProblem, Unsupported

STANDARD_OUTPUT = "-"
OUTPUT_EVENT = "emugpu.output"
"""The audit event of `replacing`, with the path. A hook refuses the output by raising."""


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
    """Set variables for a block, and for the processes that a library starts in it."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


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


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends well.

    A path that cannot be written fails on entry, before any work is done. The content waits in a
    file without a name, so a process that is killed at its work leaves nothing behind. `-`, a
    device or a pipe is written to, not replaced.
    """
    sys.audit(OUTPUT_EVENT, path)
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
    """An error names the user's file, and not its draft."""
    try:
        yield
    except OSError as error:
        raise InvalidProblem(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _termination_deferred() -> Iterator[None]:
    """These signals would end the process without running `finally`, so they wait for the block."""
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
