"""The CPUs and memory that this process may use, a container's quotas included."""

from __future__ import annotations

import math
import os
from functools import cache
from pathlib import Path


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    match _cgroup_numbers("cpu.max"):
        case [quota, period]:
            return min(cpus, math.ceil(quota / period))
    return cpus


@cache
def memory_limit() -> int:
    """The physical memory in bytes, or the container's limit if that is lower."""
    return min(
        [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_numbers("memory.max")]
    )


def _cgroup_numbers(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_bytes().split()]
    except (OSError, ValueError):  # no such file, or "max" for no limit
        return []
