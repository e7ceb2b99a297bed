"""The tiles that cuBLAS is likely to launch. They decide the predicted time, but not the bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from emugpu.devices.device import Device
from emugpu.devices.orders import key_of
from emugpu.devices.strategy import Strategy
from emugpu.planning.generic_tiles import group_tiles
from emugpu.problem.problem import Problem

PANEL_DEPTH = {"f16": 64, "bf16": 64, "fp8": 128, "int8": 128, "tf32": 32, "f32": 32}
FILLED_BY_SPLIT_K = ("tf32", "f32")
"""The types that are timed as if split-K filled the GPU. With guessed tiles, that is more accurate
than their real split-K."""

_LARGEST_AREA = 128 * 256
_FINE = [(wide, high) for wide in (64, 128, 192, 256) for high in range(8, 257, 8)]
_COARSE = [(wide, high) for wide in (32, 64, 128, 256) for high in (8, 16, 32, 64, 128, 256)]
_TILE_CHOICES = {
    family: np.array([tile for tile in menu if tile[0] * tile[1] <= _LARGEST_AREA], float).T
    for family, menu in {
        **dict.fromkeys(("f16", "bf16", "fp8"), _FINE),
        **dict.fromkeys(("tf32", "f32"), _COARSE),
        "int8": [tile for tile in _COARSE if min(tile) >= 64],
    }.items()
}
_LEAST_PART = 256
_WAVE_COST = 1500  # the fixed cost of starting and finishing a tile, in `likely_tiles`


def filling_parts(groups: Any, k: int, device: Device) -> Any:
    """The number of split-K partitions that would fill every SM, given `groups` tiles."""
    return np.clip(device.subslices // groups, 1, max(1, k // _LEAST_PART))


def likely_tiles(problem: Problem, device: Device, family: str, parts: int) -> Strategy:
    """The tile with the lowest rough cost, given a split-K into `parts` partitions.

    An iteration of the main loop takes the longer of loading its operands and multiplying them.
    """
    key, (wide, high), depth = key_of(problem), _TILE_CHOICES[family], PANEL_DEPTH[family]
    groups = np.maximum(np.ceil(key.n / wide) * np.ceil(key.m / high) * key.batch, 1)
    each_parts = filling_parts(groups, key.k, device) if family in FILLED_BY_SPLIT_K else parts
    waves = np.ceil(groups * each_parts / device.subslices)
    iteration = (
        np.maximum(wide + high, wide * high / (5 if family == "f32" else 64)) + (wide + high) / 4
    )
    cost = waves * (key.k / depth / each_parts * iteration + _WAVE_COST + wide * high / 16)
    best = np.argmin(cost + _WAVE_COST * (each_parts > 1))
    return group_tiles(int(wide[best]), int(high[best]), depth, device)
