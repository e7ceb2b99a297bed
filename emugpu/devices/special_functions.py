"""The tables of a GPU's special-function unit, which were fitted to its results."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from emugpu.devices.architecture import DATA

MEASURED_UNIT = "hopper"
"""The only unit that was measured. Other NVIDIA GPUs are assumed to have the same tables."""


def special_function_tables(unit: str) -> Mapping[str, Sequence[Sequence[int]]]:
    """For each instruction, the rows (c0, c1, c2) of its quadratic interpolator."""
    path = DATA / "special_functions" / f"{unit}.json"
    tables: dict[str, list[list[int]]] = json.loads(path.read_bytes())
    return tables
