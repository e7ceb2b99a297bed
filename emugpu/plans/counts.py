"""The work that a plan does. Checked mode counts it, and the model derives it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Counts:
    """Totals over all launches.

    A thread is idle if it has no output. A tile is partial if it is neither whole nor empty.
    Global bytes are those of A, B and C: an operand staged in local memory is read once per
    work-group, any other once per tile that has outputs, and C once per launch that needs it.
    """

    launches: int = 0
    work_groups: int = 0
    threads: int = 0
    idle_threads: int = 0
    partial_tiles: int = 0
    waves: int = 0
    barriers: int = 0
    multiply_adds: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    slm_bytes_read: int = 0
    slm_bytes_written: int = 0
