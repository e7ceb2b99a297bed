"""Notes of what PyTorch ran in each of a program's processes, for `emugpu exec --report`.

A process may end by `os._exit` or a signal, so nothing waits for its end. It describes each new
entry in a line of JSON, and counts the calls in a file that it has mapped into memory.
"""

from __future__ import annotations

import json
import mmap
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

_PAGE_ENTRIES = 1024
_ENTRY_BYTES = 16  # two doubles: the calls, and their seconds


class OperatorJournal:
    """This process's notes in the folder. A forked child starts its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._start()
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._stem = self._folder / f"operators-{secrets.token_hex(8)}"
        self._lock = threading.Lock()
        self._page = memoryview(b"")
        # By `id`. Holding the entry stops that from being reused.
        self._counters: dict[int, tuple[Any, object]] = {}

    def add(self, entry: Any, describe: Callable[[Any], dict[str, Any]], seconds: float) -> None:
        """Count one call. `describe` is called only for a new entry."""
        if id(entry) not in self._counters:
            with self._lock:
                if id(entry) not in self._counters:
                    self._counters[id(entry)] = self._new_counter(describe(entry)), entry
        counter = self._counters[id(entry)][0]
        counter[0] += 1
        counter[1] += seconds

    def _new_counter(self, description: dict[str, Any]) -> Any:
        page, place = divmod(len(self._counters), _PAGE_ENTRIES)
        # A child may outlive the program, and with it the folder.
        if not place:
            self._page = memoryview(bytearray(_PAGE_ENTRIES * _ENTRY_BYTES))
            with suppress(FileNotFoundError), _page_path(self._stem, page).open("w+b") as file:
                file.write(self._page)
                file.flush()
                self._page = memoryview(mmap.mmap(file.fileno(), 0))
        with suppress(FileNotFoundError), self._stem.with_suffix(".jsonl").open("a") as lines:
            lines.write(json.dumps(description) + "\n")
        return self._page[place * _ENTRY_BYTES :][:_ENTRY_BYTES].cast("d")


def read_entries(folder: Path) -> list[dict[str, Any]]:
    """Each distinct description, with the `calls` and `seconds` of all processes."""
    entries: dict[bytes, dict[str, Any]] = {}
    for path in sorted(folder.glob("operators-*.jsonl")):
        lines = path.read_bytes().split(b"\n")[:-1]  # A kill may have cut the last one short.
        for line, (calls, seconds) in zip(lines, _counters(path), strict=False):
            if calls:
                entry = entries.setdefault(line, json.loads(line) | {"calls": 0, "seconds": 0.0})
                entry["calls"] += int(calls)
                entry["seconds"] += seconds
    return [entries[line] for line in sorted(entries)]


def _counters(stem: Path) -> Iterator[tuple[float, float]]:
    for page in count():
        values = memoryview(_page_path(stem, page).read_bytes()).cast("d")
        yield from zip(values[::2], values[1::2], strict=True)


def _page_path(stem: Path, page: int) -> Path:
    return stem.with_suffix(f".{page}.counts")
