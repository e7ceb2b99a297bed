"""A private cache of the compiler's output, which drops the least recently used entries."""

from __future__ import annotations

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from emugpu.errors import InvalidProblem

DEFAULT_MEGABYTES = 512
_SUFFIX = ".ocloc"  # nothing else in the folder is ever removed


def key_of(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


class Cache:
    def __init__(self) -> None:
        """Raises OSError if the folder cannot be made, or if others could write to it."""
        text = os.environ.get("EMUGPU_CACHE_MB") or str(DEFAULT_MEGABYTES)
        if not (text.isascii() and text.isdecimal() and len(text) < 20):
            raise InvalidProblem(f"EMUGPU_CACHE_MB is {text!r}; expected a whole number")
        self._limit = int(text) * 2**20
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        if not os.path.isabs(home):
            raise OSError(f"{home} is not an absolute path")
        self._folder = Path(home, "emugpu", "kernels")
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        for folder, forbidden in ((self._folder.parent, 0o022), (self._folder, 0o077)):
            status = folder.stat()
            if status.st_uid != os.geteuid() or stat.S_IMODE(status.st_mode) & forbidden:
                raise PermissionError(f"{folder} is not private to this user")

    def get(self, key: str) -> bytes | None:
        """The entry, unless it is missing or damaged."""
        path = self._folder / (key + _SUFFIX)
        try:
            stored = path.read_bytes()
            path.touch()
        except OSError:
            return None
        digest, content = stored[:32], stored[32:]
        return content if hashlib.sha256(content).digest() == digest else None

    def put(self, key: str, content: bytes) -> None:
        # A draft has the suffix too, so one that a killed process leaves is evicted in its turn.
        handle, draft = tempfile.mkstemp(_SUFFIX, "draft-", self._folder)
        try:
            with open(handle, "wb") as file:
                file.write(hashlib.sha256(content).digest() + content)
            os.replace(draft, self._folder / (key + _SUFFIX))
        finally:
            Path(draft).unlink(missing_ok=True)
        self._evict()

    def _evict(self) -> None:
        entries = []
        for path in self._folder.glob("*" + _SUFFIX):
            with suppress(FileNotFoundError):  # another process may be evicting too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            if (total := total + size) > self._limit:
                path.unlink(missing_ok=True)
