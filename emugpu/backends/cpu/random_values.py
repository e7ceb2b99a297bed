"""What PyTorch's random kernels make of Philox's words, where a row plan's f32 does not do."""

from __future__ import annotations

from typing import Any

import numpy as np

from emugpu.backends.cpu.engine.philox import philox_streams
from emugpu.plans.launches import ceil_div


def stream(seed: int, offset: int, thread: int, count: int) -> Any:
    """The first `count` words that cuRAND gives a thread."""
    threads = np.array([thread], np.uint64)
    return philox_streams(seed, offset // 4, ceil_div(count, 4), threads, 10).reshape(-1)[:count]


def integers(words: Any, words_each: int, low: int, span: int) -> Any:
    """`low` plus a remainder of `span`, as s64. Of two words, the first is the high one."""
    values = words if words_each == 1 else words[::2].astype(np.uint64) << 32 | words[1::2]
    if span < 1 << 32 * words_each:
        values = values % values.dtype.type(span)
    return (values.astype(np.uint64, copy=False) + np.uint64(low % 2**64)).view(np.int64)


def unit_doubles(words: Any) -> Any:
    """cuRAND's uniform f64 in (0, 1], from each two words."""
    return (words[::2] ^ words[1::2].astype(np.uint64) << 21) * 2.0**-53 + 2.0**-54


def uniform_doubles(words: Any, low: float, high: float) -> Any:
    """The GPU fuses the product and the sum, so this is exact only if `low` is 0."""
    values = unit_doubles(words) * (high - low) + low
    return np.where(values == high, low, values)


def normal_doubles(words: Any, threads: int, mean: float, std: float) -> Any:
    """The GPU's numbers but for their last bits, since the functions are NumPy's."""
    first, second = unit_doubles(words).reshape(-1, threads, 2).transpose(2, 0, 1)
    radius, angle = np.sqrt(-2 * np.log(first)), 2 * np.pi * second
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], 1).reshape(-1) * std + mean


def permutation(keys: Any, bits: int, seed: int, offset: int) -> Any:
    """Sort by the keys' low bits. The thread at the start of a run of equal keys shuffles it."""
    keys = keys.astype(np.int32) if bits == 32 else keys & (1 << bits) - 1 if bits < 64 else keys
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    for key in np.unique(keys[1:][keys[1:] == keys[:-1]]):
        start, end = keys.searchsorted(key), keys.searchsorted(key, "right")
        run = order[start:end]
        words = stream(seed, offset, start, len(run) - 1)
        for last, word in zip(range(len(run))[:0:-1], words, strict=True):
            other = word % (last + 1)
            run[[last, other]] = run[[other, last]]
    return order
