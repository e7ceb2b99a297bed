"""Checked mode: simulates the GPU's threads one at a time, and checks every memory access.

Start with `kernels`, which is what one EU thread does. `machine` schedules those threads, `split_k`
divides k among them, and `global_memory` and `local_memory` check their accesses.
"""

from emugpu.backends.checked.machine import load

__all__ = ["load"]
