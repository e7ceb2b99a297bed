"""The GPU's memory, which is the host's: kernels use their tensors in place."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

_FIRST, _LAST = 4096, 2**57


@cache
def address_space(dtype: np.dtype[Any]) -> Any:
    """The process's memory as one array. `Memory.indices` says which elements may be touched."""
    size = dtype.itemsize
    view = {"data": (_FIRST, False), "shape": (_LAST // size,), "typestr": f"<u{size}"}
    return np.asarray(SimpleNamespace(__array_interface__=view)).view(dtype)


def writable_mappings() -> list[range]:
    lines = [line.split() for line in Path("/proc/self/maps").read_bytes().splitlines()]
    bounds = (line[0].split(b"-") for line in lines if line[1].startswith(b"rw"))
    return [range(int(start, 16), int(stop, 16)) for start, stop in bounds]


class Memory:
    """The addresses that one launch may touch, and how much it has moved."""

    def __init__(self, allocations: Iterable[range]) -> None:
        self._spans: list[range] = []
        for span in sorted(allocations, key=lambda each: each.start):
            if self._spans and span.start <= self._spans[-1].stop:
                last = self._spans.pop()
                span = range(last.start, max(last.stop, span.stop))
            self._spans.append(span)
        self.bytes_moved = 0
        self.has_read_outside = False
        self.changes = 0  # counts the writes, so that a wait for nothing can be noticed

    def load(self, addresses: Any, dtype: np.dtype[Any], place: str) -> Any:
        inside = self._inside(addresses, dtype.itemsize)
        if inside is None:
            return address_space(dtype)[self._indices(addresses, dtype, place)]
        # A GPU seldom faults here, and many kernels discard what they read past an edge.
        warnings.warn(f"{place}: a load outside the kernel's tensors gives zeros", stacklevel=1)
        self.has_read_outside = True
        values = np.zeros(addresses.shape, dtype)
        values[inside] = self.load(addresses[inside], dtype, place)
        return values

    def store(self, addresses: Any, values: Any, place: str) -> None:
        address_space(values.dtype)[self.indices(addresses, values.dtype, place)] = values
        self.changes += 1

    def indices(self, addresses: Any, dtype: np.dtype[Any], place: str) -> Any:
        """Where in `address_space` to write."""
        if self._inside(addresses, dtype.itemsize) is not None:
            raise RuntimeError(
                f"{place}: illegal memory access: a write outside the kernel's tensors"
            )
        return self._indices(addresses, dtype, place)

    def _indices(self, addresses: Any, dtype: np.dtype[Any], place: str) -> Any:
        if addresses.size and addresses.flat[0] % dtype.itemsize:
            raise RuntimeError(f"{place}: misaligned address for {dtype}")
        self.bytes_moved += addresses.size * dtype.itemsize
        return (addresses - _FIRST) >> (dtype.itemsize.bit_length() - 1)

    def _inside(self, addresses: Any, size: int) -> Any:
        """Which addresses are valid, or None if all are."""
        if not addresses.size:
            return None
        low, high = int(addresses.min()), int(addresses.max()) + size
        if any(span.start <= low and high <= span.stop for span in self._spans):
            return None
        inside = np.zeros(addresses.shape, np.bool_)
        for span in self._spans:
            if span.start < high and low < span.stop:
                inside |= (span.start <= addresses) & (addresses <= span.stop - size)
        return None if inside.all() else inside
