"""Growing a decision tree by information gain, until each leaf has one label.

All nodes of one depth are split together. Scores are integers, so every machine grows the same
tree.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emugpu.devices.decision_tree import FEATURE_BITS, LEAF, DecisionTree

_GAIN_BITS = 20  # with a node's number and a feature, a row's gain fills one sort key
_GAIN_UNIT = 2**14
_NO_SPLIT = -(2**62)


class Grown(NamedTuple):
    """A tree whose leaves are numbered. Each leaf has a label, and a support: the number of rows in
    its largest subtree of one class."""

    tree: DecisionTree
    labels: np.ndarray
    supports: np.ndarray


def grow(columns: np.ndarray, classes: np.ndarray, labels: np.ndarray) -> Grown:
    """The tree for distinct rows, given as one array for each feature.

    A node is split by its rows' classes while those differ, and then by their labels. Of features
    that split it equally well, the first is taken.
    """
    steps = _entropy_steps(len(classes))
    rows, nodes = np.arange(len(classes)), np.zeros(len(classes), np.int64)
    supports = np.zeros(1, np.int64)  # for each node of this depth, or 0 while its classes differ
    levels = []
    while len(supports):
        order = np.argsort(nodes, kind="stable")
        rows, nodes = rows[order], nodes[order]
        starts, ends = _runs(nodes)
        is_newly_pure = (supports == 0) & ~_differ(classes[rows], starts)
        supports = np.where(is_newly_pure, ends - starts, supports)
        targets = np.where(supports[nodes] > 0, labels[rows], classes[rows])
        is_split = _differ(targets, starts)
        features, values = np.full(len(starts), LEAF, np.uint8), np.zeros(len(starts), np.int32)
        levels.append((features, values, labels[rows[starts]], supports))

        order = np.lexsort((targets, nodes))
        order = order[is_split[nodes]]
        rows, nodes = rows[order], (np.cumsum(is_split) - 1)[nodes[order]]
        supports = np.repeat(supports[is_split], 2)
        if len(rows):
            chosen, thresholds = _best_splits(columns, rows, nodes, targets[order], steps)
            features[is_split], values[is_split] = chosen, thresholds
            nodes = 2 * nodes + (columns[chosen[nodes], rows] > thresholds[nodes])
    features, values, labels, supports = map(np.concatenate, zip(*levels, strict=True))
    is_leaf = features == LEAF
    values[is_leaf] = np.arange(np.count_nonzero(is_leaf))
    return Grown(DecisionTree(features, values), labels[is_leaf], supports[is_leaf])


def _differ(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.asarray(np.minimum.reduceat(values, starts) != np.maximum.reduceat(values, starts))


def _best_splits(
    columns: np.ndarray, rows: np.ndarray, nodes: np.ndarray, classes: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's feature and threshold. The rows are sorted by node, and then by class.

    Rows move to the first child one by one, in the feature's order. What a row gains by moving
    depends only on how many of its class, and how many in all, have moved before it.
    """
    starts, ends = _runs(nodes)
    class_starts, class_ends = _runs(nodes << 32 | classes)
    by_class = np.repeat(np.arange(len(class_starts)), class_ends - class_starts) << FEATURE_BITS
    by_node = nodes << FEATURE_BITS + _GAIN_BITS
    by_node += _gains(class_starts, class_ends, steps) + 2 ** (_GAIN_BITS - 1)
    losses = _gains(starts, ends, steps) + 2 ** (_GAIN_BITS - 1)

    best = np.full(len(starts), _NO_SPLIT)
    chosen, below, above = np.zeros((3, len(starts)), np.int64)
    for feature, column in enumerate(columns):
        keys = np.sort(by_class | column[rows]) & 2**FEATURE_BITS - 1
        keys = np.sort(keys << _GAIN_BITS | by_node)
        scores = np.cumsum((keys & 2**_GAIN_BITS - 1) - losses)
        keys >>= _GAIN_BITS
        scores[:-1][keys[:-1] == keys[1:]] = scores[ends - 1] = _NO_SPLIT
        top = np.maximum.reduceat(scores, starts)
        places = np.flatnonzero(scores == np.where(top > best, top, -_NO_SPLIT)[nodes])
        better, first = np.unique(nodes[places], return_index=True)
        best[better], chosen[better] = top[better], feature
        below[better], above[better] = keys[places[first]], keys[places[first] + 1]
    return chosen, _roundest(below % 2**FEATURE_BITS, above % 2**FEATURE_BITS - 1)


def _runs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of equal keys starts and ends."""
    edges = np.flatnonzero(np.diff(keys, prepend=-1, append=-1))
    return edges[:-1], edges[1:]


def _gains(starts: np.ndarray, ends: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """How each row of a run, by moving to the first child, changes the children's sum of n ln n."""
    sizes = ends - starts
    moved = np.arange(ends[-1]) - np.repeat(starts, sizes)
    return np.asarray(steps[moved] - steps[np.repeat(sizes, sizes) - 1 - moved])


def _entropy_steps(count: int) -> np.ndarray:
    """(n + 1) ln(n + 1) - n ln n, in fixed point. Unlike libm, a series rounds alike anywhere."""
    n = np.arange(1.0, count + 1)
    ratio, series = 1 / (2 * n + 1), np.zeros(count)
    for odd in range(21, 0, -2):
        series = series * ratio * ratio + 1 / odd
    growth = 2 * ratio * series  # ln((n + 1) / n)
    return np.append(0, (np.cumsum(growth) + n * growth) * _GAIN_UNIT).astype(np.int64)


def _roundest(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The multiple of the largest power of two in each range, as tiles end at such sizes."""
    free_bits = np.frexp((low - 1).clip(0) ^ high)[1].clip(1) - 1
    return np.asarray(high >> free_bits << free_bits)
