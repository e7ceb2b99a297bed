"""Which attention weights the dropout of each of CUDA's fused kernels keeps.

Each function takes the generator's seed and offset. Its mask has the axes (head, query, key), where
the heads of all batch entries follow each other.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from emugpu.backends.cpu.engine.philox import philox_streams
from emugpu.backends.cpu.random_values import stream
from emugpu.plans.launches import ceil_div

_SHORT_ROUNDS = 7


def efficient(seed: int, offset: int, heads: int, queries: int, keys: int, p: float) -> Any:
    """One stream has a word for each weight."""
    words = stream(seed, offset, 0, heads * queries * keys)
    units = words.astype(np.float32) * np.float32(2.0**-32) + np.float32(2.0**-33)
    return (units > np.float32(p)).reshape(heads, queries, keys)


def flash(seed: int, offset: int, heads: int, queries: int, keys: int, p: float) -> Any:
    """In a tile of 16 x 32, each lane of a warp has a byte for each weight that it accumulates."""
    rows, columns = ceil_div(queries, 16), ceil_div(keys, 32)
    row, column = np.indices((rows, columns), np.uint64).reshape(2, -1)
    words = philox_streams(seed, offset, 32 * heads, row | column << np.uint64(32), _SHORT_ROUNDS)
    is_kept = words.view(np.uint8) <= int(float(1 - np.float32(p)) * 255)
    tiles = is_kept.reshape(rows, columns, heads, 8, 4, 4, 2, 2).transpose(2, 0, 6, 3, 1, 5, 4, 7)
    return tiles.reshape(heads, 16 * rows, 32 * columns)[:, :queries, :keys]


def cudnn(seed: int, offset: int, heads: int, queries: int, keys: int, p: float) -> Any:
    """A tile of 16 x 16 has only 64 numbers, of 16 bits: four queries share each one."""
    rows, columns = ceil_div(queries, 16), ceil_div(keys, 16)
    threads = np.arange(rows * columns, dtype=np.uint64)
    words = philox_streams(seed, offset // 4, 8 * heads, threads, _SHORT_ROUNDS)
    is_kept = words.view(np.uint16) <= int(float(1 - np.float32(p)) * 65536)
    tiles = is_kept.reshape(columns, rows, heads, 8, 2, 1, 2, 2).transpose(2, 1, 4, 5, 7, 0, 6, 3)
    return tiles.repeat(4, 3).reshape(heads, 16 * rows, 16 * columns)[:, :queries, :keys]


MASKS: dict[str, Callable[..., Any]] = {each.__name__: each for each in (efficient, flash, cudnn)}
