"""What all the GPUs of one generation have in common."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

DATA = Path(__file__).parent / "data"

INTEL = ("gen9", "xe_lp")
"""The architectures on which oneDNN's own nocopy kernels run."""


@dataclass(frozen=True, eq=False)
class Architecture:
    threads_per_eu: int
    subgroup_size: int
    register_bytes: int  # per hardware thread
    max_slm_bytes: int  # per work-group
    max_group_size: int  # work-items
    eus_per_subslice: int
    register_file_bytes: int  # per EU
    slm_bytes_per_subslice: int
    reserved_slm_bytes: int  # per work-group, for the driver
    groups_per_subslice: int
    slm_bytes_per_cycle: int  # per subslice
    multiply_adds_per_cycle: Mapping[str, int]  # per EU, by family
    defaults: Mapping[str, float]  # of a device's clock, memory, cache and constants
    provenance: Mapping[str, str]


@cache
def architectures() -> dict[str, Architecture]:
    files = sorted((DATA / "architectures").glob("*.json"))
    return {file.stem: Architecture(**json.loads(file.read_bytes())) for file in files}
