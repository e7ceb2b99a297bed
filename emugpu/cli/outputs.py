"""What holds for the files that any command writes."""

from __future__ import annotations

import functools
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

from emugpu.errors import InvalidProblem
from emugpu.system import STANDARD_OUTPUT, reports_to_stderr


def guarding_outputs(command: Callable[..., None], outputs: tuple[str, ...]) -> Callable[..., None]:
    """The command, where none of the parameters named in `outputs` replaces another file given.

    If one of them is `-`, standard output is that file, and the report goes to standard error.
    """

    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        written = [str(arguments[name]) for name in outputs if arguments.get(name) is not None]
        others = {name: value for name, value in arguments.items() if name not in outputs}
        taken = {_identity(path): f"the input {path}" for path in _inputs(others)}
        for path in written:
            identity = _identity(path) or (None if os.path.exists(path) else os.path.realpath(path))
            if identity is not None and identity in taken:
                raise InvalidProblem(f"writing {path} would overwrite {taken[identity]}")
            taken[identity] = f"another output, {path}"
        with reports_to_stderr() if STANDARD_OUTPUT in written else nullcontext():
            command(**arguments)

    return guarded


def _inputs(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Whatever may name a file that is read: any argument, the default device, standard input."""
    yield from (os.environ.get("EMUGPU_DEVICE", ""), "/dev/stdin")
    for value in arguments.values():
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, str | os.PathLike):
                yield str(each)


def _identity(path: str) -> object:
    """The same for every name of one regular file, and None for anything else."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
