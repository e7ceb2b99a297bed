"""The seeded inputs of recorded operator calls and models, as NumPy arrays. It needs no PyTorch."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

NUMPY_TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "s64": np.int64}
State = np.random.RandomState


class Stored(NamedTuple):
    """A tensor as a view of a flat `storage`. `strides` and `offset` count elements."""

    storage: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def view(self) -> Any:
        in_bytes = [stride * self.storage.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(self.storage[self.offset :], self.shape, in_bytes)


def digest(arrays: Iterable[Any]) -> str:
    """16 hex digits of the SHA-256 of the row-major bytes, with one bit pattern for all NaNs."""
    sha256 = hashlib.sha256()
    for array in arrays:
        bits = np.array(array, order="C").view(f"i{array.itemsize}")
        bits[array != array] = np.iinfo(bits.dtype).max
        sha256.update(bits)
    return sha256.hexdigest()[:16]


def random_values(
    state: State,
    shape: Sequence[int],
    kind: str = "normal",
    scale: float = 1.0,
    shift: float = 0.0,
    dims: Sequence[int] = (),
) -> Any:
    if kind == "integers":
        return state.randint(int(shift), int(shift + scale), shape)
    values = state.standard_normal(shape)
    if kind == "positive":
        values = abs(values)
    elif kind != "normal":
        values = np.ldexp(values, state.randint(-10, 7, shape))
    if kind == "balanced":
        values = _cancelling(state, values, dims)
    return scale * values + shift


def _cancelling(state: State, values: Any, dims: Sequence[int]) -> Any:
    """Make each sum over `dims` zero, so that a 16-bit result consists of its rounding errors."""
    ends = range(values.ndim - len(dims), values.ndim)
    by_row = np.moveaxis(values, dims, ends)
    length = math.prod(values.shape[dim] for dim in dims)
    kept = by_row.reshape(-1, length)[:, : length // 2]
    rows = np.hstack([kept, -kept, np.zeros((len(kept), length % 2))])
    return np.moveaxis(rows[:, state.permutation(length)].reshape(by_row.shape), ends, dims)


def stored_tensor(
    state: State,
    type: str,
    shape: Sequence[int],
    order: Sequence[int] | None = None,
    offset: int = 0,
    pad: int = 0,
    step: int = 1,
    **distribution: Any,
) -> Stored:
    """`order` has the dimensions from the slowest in memory to the fastest.

    The fastest has the stride `step`, and is followed by `pad` unused elements.
    """
    if distribution.get("kind") == "every":
        return Stored(np.arange(2**16, dtype=np.uint16).view(NUMPY_TYPES[type]), (2**16,), (1,), 0)
    strides, extent = {}, step
    for dim in reversed(order or range(len(shape))):
        strides[dim], extent = extent, extent * shape[dim] + (0 if strides else pad)
    storage = np.zeros(offset + extent, NUMPY_TYPES[type])
    stored = Stored(storage, tuple(shape), tuple(strides[dim] for dim in sorted(strides)), offset)
    stored.view[...] = np.float32(random_values(state, shape, **distribution))
    return stored


def operator_inputs(case: dict[str, Any]) -> dict[str, Stored]:
    state = State(case["seed"])
    return {name: stored_tensor(state, **layout) for name, layout in case["inputs"].items()}
