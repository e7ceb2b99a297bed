"""Counts of the work that a plan does. Checked mode counts them, and the model derives them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Counts:
    """Totals over all launches.

    A thread is idle if it has no output. A tile is partial if it is neither whole nor empty. Global
    bytes are those of A, B and C. An operand that goes through local memory is read once per
    work-group, and any other once per tile that has outputs. C is read once per launch that needs
    it.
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
