"""No output of a command replaces a file that it reads, or another of its outputs.

Python's audit events tell of every file that is opened, so a command need not declare its inputs.
"""

from __future__ import annotations

import functools
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from emugpu.errors import InvalidProblem
from emugpu.system import OUTPUT_EVENT, STANDARD_OUTPUT


class _Files:
    """What one command has read and will write. Either may come first."""

    def __init__(self, free_standard_output: Callable[[], None]) -> None:
        self._free_standard_output = free_standard_output
        self._inputs: dict[object, str] = {}
        self._outputs: dict[object, str] = {}

    def read(self, file: Any) -> None:
        if (identity := _identity(file)) is None:
            return
        name = f"at descriptor {file}" if isinstance(file, int) else os.fsdecode(file)
        self._inputs.setdefault(identity, name)
        self._keep_apart(identity)

    def write(self, path: str) -> None:
        identity: object
        if path == STANDARD_OUTPUT:
            identity = path
            self._free_standard_output()
        elif not os.path.exists(path):
            identity = os.path.realpath(path)
        elif (identity := _identity(path)) is None:
            return
        if (other := self._outputs.get(identity)) is not None:
            raise InvalidProblem(f"writing {path} would overwrite another output, {other}")
        self._outputs[identity] = path
        self._keep_apart(identity)

    def _keep_apart(self, identity: object) -> None:
        if identity in self._inputs and identity in self._outputs:
            output, input_ = self._outputs[identity], self._inputs[identity]
            raise InvalidProblem(f"writing {output} would overwrite the input {input_}")


_running: list[_Files] = []


@contextmanager
def guarding_outputs(free_standard_output: Callable[[], None]) -> Iterator[None]:
    """For the whole of a command. The function is called if one of its outputs is `-`."""
    _listen()
    _running.append(files := _Files(free_standard_output))
    try:
        files.read("/dev/stdin")  # which the shell has opened
        yield
    finally:
        _running.pop()


@functools.cache
def _listen() -> None:
    """Once only, since an audit hook cannot be removed."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if not _running:
        return
    if event == "open" and not arguments[2] & os.O_WRONLY:
        _running[-1].read(arguments[0])
    elif event == OUTPUT_EVENT:
        _running[-1].write(str(arguments[0]))


def _identity(file: Any) -> tuple[int, int] | None:
    """The same for every name of one regular file, and None for anything else."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
