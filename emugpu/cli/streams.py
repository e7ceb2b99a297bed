"""A command's standard output and error, through which no text can steer the terminal."""

from __future__ import annotations

import os
import re
from typing import Any, TextIO

from emugpu.reports.table import printable

_UNUSUAL = re.compile(r"[^\t\n -~]+")


class PrintableStream:
    """`stream`, with all but tabs, line ends and the printable characters of its locale spelt out.

    Text goes to `target`, which may be changed. Bytes written to `buffer` always reach `stream`.
    """

    def __init__(self, stream: TextIO | None) -> None:
        """Python has None for a stream that the shell closed."""
        self._stream = self.target = stream or open(os.devnull, "w")  # noqa: SIM115

    def write(self, text: str) -> int:
        self.target.write(_UNUSUAL.sub(self._spelt_out, text))
        return len(text)

    def finish(self) -> None:
        """Flush now, since at exit Python would report a failure in its own words."""
        try:
            self._stream.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if not isinstance(error, BrokenPipeError):  # as after `| head`, which has had enough
                raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _spelt_out(self, match: re.Match[str]) -> str:
        encoding = self.target.encoding or "utf-8"
        return printable(match[0]).encode(encoding, "backslashreplace").decode(encoding)
