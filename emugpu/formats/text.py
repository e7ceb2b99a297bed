"""Reads text files line by line, in any Unicode encoding."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from emugpu.errors import InvalidProblem
from emugpu.system import read_limited

MAX_LINE = 2**20


def read_text(path: Path, limit: int) -> str:
    """The whole of a file of at most `limit` bytes."""
    return "".join(lines_of(io.BytesIO(read_limited(path, limit)), str(path)))


def lines_of(file: Any, name: str) -> Iterator[str]:
    """The lines of a binary file in UTF-8, UTF-16 or UTF-32, with any line ends."""
    buffered = file if hasattr(file, "peek") else io.BufferedReader(file)
    encoding = json.detect_encoding(buffered.peek(4)[:4])
    readline = io.TextIOWrapper(buffered, encoding, errors="replace").readline
    number = 0
    while line := readline(MAX_LINE + 1):
        number += 1
        if len(line) > MAX_LINE:
            raise InvalidProblem(f"{name}:{number}: longer than {MAX_LINE} characters")
        # PowerShell's >> appends UTF-16 to any file, which leaves a NUL beside each letter.
        yield line.replace("\0", "").lstrip("\ufffd") if "\0" in line else line
