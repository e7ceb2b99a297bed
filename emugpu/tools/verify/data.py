"""The form of an `emugpu verify` case, and generators of random operands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from emugpu.api.matmul import matmul
from emugpu.problem.dtypes import DType

Rng = np.random.Generator


class Invocation(NamedTuple):
    src: Any
    weights: Any
    options: dict[str, Any]
    function: Callable[..., Any] = matmul


Case = tuple[str, Callable[[Rng], Invocation]]


def random(rng: Rng, shape: tuple[int, ...], type_: str = "f32") -> np.ndarray:
    dtype = DType(type_)
    if dtype.is_float:
        return rng.normal(size=shape).astype(dtype.numpy)
    return rng.integers(-(2**26), 2**26, shape).astype(dtype.numpy)


def extreme(
    rng: Rng, shape: tuple[int, ...], type_: str = "f32", specials: float = 0.05
) -> np.ndarray:
    """Random values of all sizes from subnormal to overflow, with zeros, infinities and NaN."""
    reach = {"f16": 26, "f8_e5m2": 15, "f8_e4m3": 8}.get(type_, 150)
    values = rng.normal(size=shape) * 2.0 ** rng.integers(-reach, reach, shape)
    values = np.where(rng.random(shape) < 0.5, values, 3 * rng.normal(size=shape))
    special = rng.choice([0.0, -0.0, 1.0, np.inf, -np.inf, np.nan], shape)
    with np.errstate(all="ignore"):
        return np.where(rng.random(shape) < specials, special, values).astype(DType(type_).numpy)


def random_operands(
    rng: Rng, types: tuple[str, str], sizes: tuple[int, ...], layout: str = "NN"
) -> tuple[np.ndarray, np.ndarray]:
    """Random src and weights, for `sizes` of (*batch, M, K, N).

    `layout` has a T for a transposed matrix: first for the weights, then for src.
    """
    *batch, m, k, n = sizes

    def matrix(rows: int, columns: int, type_: str, transposed: bool) -> np.ndarray:
        if transposed:
            return random(rng, (*batch, columns, rows), type_).swapaxes(-1, -2)
        return random(rng, (*batch, rows, columns), type_)

    return matrix(m, k, types[0], layout[1] == "T"), matrix(k, n, types[1], layout[0] == "T")
