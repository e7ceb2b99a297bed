"""Showing progress on standard error, so that it stays out of a command's report."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 5


def with_progress(items: Sequence[Item], task: str) -> Iterator[Item]:
    """Yield the items, with a progress bar on a terminal, or else a line every few seconds."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        # The bar needs control characters, which a command's `sys.stderr` would escape.
        yield from track(items, task, console=Console(file=sys.__stderr__), transient=True)
        return
    reported = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - reported > _SECONDS_BETWEEN_LINES:
            print(f"{task}: {done} of {len(items)}", file=sys.stderr)
            reported = time.monotonic()
        yield item
