"""Correcting cuBLAS's modelled time by the model's error on the nearest timed products."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from emugpu.devices.architecture import DATA
from emugpu.planning.cublas.shapes import is_aligned
from emugpu.plans.limits import input_family
from emugpu.plans.plan import Plan

_NEIGHBOURS = 8
# At a distance of _FAR from all timed products, about half of their correction is applied.
_FAR, _NEAR = 20.0, 0.02


def table_of(plan: Plan) -> str | None:
    """The name of the table of timed products that the plan can be compared with, if any."""
    gemm = plan.gemm
    if plan.strategy.kind != "tiled" or plan.target.survey is None:
        return None
    if gemm.a_type.bits != gemm.b_type.bits or not is_aligned(plan.problem):
        return None
    return input_family(plan.arithmetic.dot).replace("bf16", "f16")


def place_of(plan: Plan, parts: int, cold: float) -> list[float]:
    """Coordinates in which products that cuBLAS treats alike lie close together."""
    gemm = plan.gemm
    evenness = math.gcd(gemm.k, 64), math.gcd(gemm.m, 64), math.gcd(gemm.n, 8)
    sizes = np.log2([gemm.n, gemm.k, gemm.m, gemm.batch, parts, *evenness])
    marks = gemm.transa / 2, 2 * gemm.transb, cold / 2, 3 * (gemm.n == 1)
    return [*sizes * (1.2, 1.2, 1.2, 0.7, 0.5, 0.6, 0.15, 0.2), *marks]


def correction(plan: Plan, parts: int, cold: float) -> float:
    """The factor for the model's time: a weighted mean over the nearest neighbours."""
    if (name := table_of(plan)) is None or not plan.gemm.k:
        return 1.0
    table = _tables()[name]
    apart = table[:, 1:] - np.array(place_of(plan, parts, cold), np.float32)
    distances = np.einsum("ij,ij->i", apart, apart)
    nearest = np.argpartition(distances, _NEIGHBOURS)[:_NEIGHBOURS]
    weights = (distances[nearest] + _NEAR) ** -1.5
    return math.exp(weights @ table[nearest, 0] / (weights.sum() + _NEIGHBOURS * _FAR**-1.5))


@cache
def _tables() -> dict[str, np.ndarray]:
    """For each family, one row per timing: log(measured / modelled), and then its features."""
    with np.load(DATA / "cublas" / "h100_errors.npz") as file:
        return {name: rows.astype(np.float32) for name, rows in file.items()}
