"""Keeps plans' large tables between calls, within a budget.

A plan with interleaved partial sums has tables in proportion to k, and decoding makes a new plan
for each k. Past the budget, the oldest tables are dropped, and are built again if they are needed.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from emugpu.backends.cpu.engine._emugpu_engine import run_launches
from emugpu.backends.cpu.engine.binding import StoredArithmetic, StoredLaunches

BUDGET_BYTES = 8 * 2**20

_kept: deque[KeptTable] = deque()
_kept_bytes = 0
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class KeptTable:
    """Runs a table of launches, which `build` makes again if it has been dropped."""

    def __init__(
        self,
        arithmetic: StoredArithmetic,
        table: StoredLaunches,
        build: Callable[[], StoredLaunches],
    ) -> None:
        self._arithmetic, self._build = arithmetic, build
        self._table: StoredLaunches | None = table
        self._counted_bytes = 0

    def __call__(self, arrays: dict[str, Any]) -> None:
        table = self._table or self._build()
        run_launches(self._arithmetic, table, arrays)
        if not self._counted_bytes:  # A table has its full size only once it has run.
            self._keep(table)

    def _keep(self, table: StoredLaunches) -> None:
        """The newest table is kept even if it alone is over the budget."""
        global _kept_bytes
        with _lock:
            if self._counted_bytes:
                return
            self._table, self._counted_bytes = table, table.nbytes
            _kept_bytes += self._counted_bytes
            while _kept and _kept_bytes > BUDGET_BYTES:
                oldest = _kept.popleft()
                _kept_bytes -= oldest._counted_bytes
                oldest._table, oldest._counted_bytes = None, 0
            _kept.append(self)
