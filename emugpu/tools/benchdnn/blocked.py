"""Tensors in blocked layouts. No kernel takes those, so they pass through `reorder` both ways.

This module computes the blocked addresses itself, so that `reorder` is checked too.
"""

from __future__ import annotations

import numpy as np

from emugpu.api.host import require_memory
from emugpu.api.reorder import reorder
from emugpu.problem.tensor import TensorDesc


def reordered_input(values: np.ndarray, plain: TensorDesc, tag: str) -> np.ndarray:
    """Store the values in a blocked buffer, and return what `reorder` makes of it, row-major."""
    blocked = TensorDesc(plain.shape, plain.type, tag=tag)
    require_memory(blocked.buffer_size * blocked.dtype.itemsize, f"a buffer for {blocked}")
    buffer = np.zeros(blocked.buffer_size, blocked.dtype)
    buffer[_addresses(blocked)] = values
    return reorder(buffer, blocked, plain).reshape(plain.shape)


def reordered_output(result: np.ndarray, plain: TensorDesc, tag: str) -> tuple[np.ndarray, int]:
    """Reorder a result to a blocked layout. Returns its values, and a count of nonzero padding."""
    blocked = TensorDesc(plain.shape, plain.type, tag=tag)
    buffer, addresses = reorder(result.ravel(), plain, blocked), _addresses(blocked)
    held = buffer[addresses]
    buffer[addresses] = 0
    return held, int(np.count_nonzero(buffer))


def _addresses(desc: TensorDesc) -> np.ndarray:
    index = list(np.ix_(*map(np.arange, desc.shape)))
    addresses, step = np.zeros(desc.shape, np.intp), 1
    for dim, size in reversed(desc.blocks):
        index[dim], within = np.divmod(index[dim], size)
        addresses += within * step
        step *= size
    for outer, stride in zip(index, desc.strides, strict=True):
        addresses += outer * stride
    return addresses
