"""The fast path by which a repeated `matmul` of plain arrays finds its runner.

A GEMV takes microseconds, and its weights evict Python's own data from the CPU's caches. Parsing
the arguments again would add a quarter to its time.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from emugpu.api.observers import Runner
from emugpu.api.options import Options
from emugpu.api.request import Arrays


@dataclass(slots=True)
class Repeat:
    """An entry of `prepare`'s cache, under a key from `simple_call_key`."""

    key: Hashable
    run: Runner | None = None

    def keep(self, run: Runner, given: Arrays, arrays: Arrays, options: Options) -> None:
        """Remember the runner, unless each call must convert an array or read a device file."""
        is_as_given = all(given.get(name) is array for name, array in arrays.items())
        if is_as_given and isinstance(options.device, str):
            self.run = run
