"""A classifier that predicts cuBLAS's split-K, in place of cuBLAS's own unpublished heuristic.

Each kernel and number of partitions that could fill the GPU is a candidate. A small neural network
scores each from its tiles and waves. `recorder/fit_splits.py` trains it on one card's choices.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from emugpu.devices.architecture import DATA

FAMILIES = ("bf16 kk", "f16 kk", "k-", "--", "-k", "fp8")
"""The types and layouts for which cuBLAS has different lists of kernels."""

MOST_PARTS = 25
_LEAST_ITERATIONS = 20  # a partition takes more main-loop iterations than this
_SMALL_WORKSPACE = 2**18  # in f32 elements: cuBLAS's workspace with a bias or with fp8
_WORKSPACE = 2**23
_SHORTLIST = 80


class GemmShape(NamedTuple):
    family: int
    m: int
    k: int
    n: int
    has_bias: bool

    @property
    def depth(self) -> int:
        """The k elements in one iteration of the main loop."""
        return 128 if FAMILIES[self.family] == "fp8" else 64

    @property
    def most_parts(self) -> int:
        room = _SMALL_WORKSPACE if self.has_bias or self.depth == 128 else _WORKSPACE
        by_length = (self.k - 1) // (_LEAST_ITERATIONS * self.depth)
        return max(1, min(by_length, (room - 1) // (self.m * self.n), MOST_PARTS))

    @property
    def number(self) -> int:
        """The shape's key in the table of recorded choices, or -1 if it is too large for one."""
        if max(self.m, self.k, self.n) >= 2**16:
            return -1
        return ((2 * self.family + self.has_bias) << 48) | (self.k << 32) | (self.n << 16) | self.m


class Candidates(NamedTuple):
    kernels: np.ndarray  # rows of the table of kernels
    parts: np.ndarray
    features: np.ndarray


def candidates(shape: GemmShape, table: np.ndarray) -> Candidates:
    """The launches that are worth scoring, and the features of each.

    `table` has a row for each kernel: its family; its tile and its cluster, along n and m; and the
    next smaller tile along n and m, or 0.
    """
    rows = np.flatnonzero(table[:, 0] == shape.family)
    sizes = np.array([shape.n, shape.m])
    tile, cluster, smaller = table[rows, 1:3], table[rows, 3:5], table[rows, 5:7]
    tiles = -(-sizes // tile)
    snug = ((tiles * smaller < sizes) & (tiles >= cluster - 1)).all(axis=1)
    rows, tile, cluster, tiles = rows[snug], tile[snug], cluster[snug], tiles[snug]

    groups = (-(-tiles // cluster) * cluster).prod(axis=1)
    room = np.where(cluster.prod(axis=1) <= 2, 132, 120)  # large clusters leave some SMs out
    each_parts = np.arange(1, shape.most_parts + 1)
    demand = (groups / room)[:, None] * each_parts
    waves = np.ceil(demand)
    fill = demand / waves
    which, column = np.nonzero((waves == 1) | ((waves <= 3) & (fill > 0.75)))
    parts, waves, fill = each_parts[column], waves[which, column], fill[which, column]

    # A rough cost, fitted so that cuBLAS's choice is nearly always on the shortlist.
    steps, sums = waves * -(-shape.k // (shape.depth * parts)), parts * shape.m * shape.n
    edges, area = tile.sum(axis=1), tile.prod(axis=1)
    fetched = (tile / cluster[:, ::-1]).sum(axis=1)  # a cluster shares its loads
    rough = steps * (np.maximum(np.maximum(edges, area / 22), 70) + fetched)[which]
    rough += 5300 * waves + (parts > 1) * (850 + sums / 110)
    best = np.argsort(rough, kind="stable")[:_SHORTLIST]
    which, parts, waves, fill, steps, sums = (
        each[best] for each in (which, parts, waves, fill, steps, sums)
    )

    tile, cluster, tiles, least = (
        tile[which],
        cluster[which],
        tiles[which],
        rough.min(initial=1e300),
    )
    costs = [steps * edges[which], steps * fetched[which], steps * area[which] / 64, sums / 100]
    sizes_of = [*tile.T, *cluster.T, *tiles.T, parts, waves, steps, fill, rough[best] / least]
    sizes_of += [tiles.prod(axis=1) * parts / waves, *(tiles * tile / sizes).T, *costs]
    shares = [3 * each / least for each in (*costs, 100 * steps, 1000 * waves)]
    shares += [parts > 1, fill, groups[which] / tiles.prod(axis=1)]
    common = np.log2([shape.m, shape.k, shape.n, shape.depth]).tolist()
    common += [shape.has_bias, *(shape.family == each for each in range(len(FAMILIES)))]
    features = np.hstack(
        [np.log2(sizes_of).T, np.transpose(shares), np.tile(common, (len(best), 1))]
    )
    return Candidates(rows[which], parts, features)


def chances(shape: GemmShape, card: str) -> np.ndarray:
    """The estimated probability of each number of partitions, indexed by that number."""
    fitted = _fitted(card)
    kernels, parts, values = candidates(shape, fitted["table"])
    if not len(parts):
        return np.array([0.0, 1.0])
    for layer in "abc":
        values = np.maximum(values @ fitted[f"weights_{layer}"] + fitted[f"bias_{layer}"], 0)
    scores = values @ fitted["weights_out"] + fitted["offsets"][kernels, np.sign(parts - 1)]
    weights = np.exp(scores - scores.max())
    return np.bincount(parts, weights / weights.sum())


def surveyed_parts(shape: GemmShape, card: str) -> int | None:
    """The number of partitions that cuBLAS chose, if this shape was recorded on the card."""
    numbers, parts = _surveyed(card)
    place = min(int(np.searchsorted(numbers, shape.number)), len(numbers) - 1)
    return int(parts[place]) if numbers[place] == shape.number else None


@cache
def _surveyed(card: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(DATA / "cublas" / f"{card}_surveyed.npz") as file:
        return np.cumsum(file["steps"]), file["parts"]


@cache
def _fitted(card: str) -> dict[str, np.ndarray]:
    with np.load(DATA / "cublas" / f"{card}_ranking.npz") as file:
        return {name: x if name == "table" else x.astype(np.float64) for name, x in file.items()}
