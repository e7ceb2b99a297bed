"""Growing a decision tree, and storing it."""

import math
from collections import Counter

import numpy as np
import pytest
from seeds import seeds

from emugpu.devices.decision_tree import DecisionTree
from emugpu.tools.survey.induction import grow


def random_rows(seed):
    rng = np.random.default_rng(seed)
    columns = np.unique(rng.integers(0, [[2], [9], [2**24]], (3, 300)), axis=1).astype(np.int32)
    labels = rng.integers(0, 6, columns.shape[1]) + 6 * (
        columns[seed % 3] > columns[seed % 3].mean()
    )
    return columns, labels // 3, labels


def entropy(classes):
    return -sum(each * math.log(each / len(classes)) for each in Counter(classes).values())


@pytest.mark.parametrize("seed", seeds(3, 20))
def test_a_stored_tree_gives_every_row_its_label(seed):
    columns, classes, labels = random_rows(seed)
    grown = grow(columns, classes, labels)
    tree = DecisionTree.decoded(grown.tree.encoded(), len(columns))
    leaves = tree.answers(columns)
    assert np.array_equal(grown.labels[leaves], labels)
    assert [tree.answer(row) for row in columns.T.tolist()] == leaves.tolist()


@pytest.mark.parametrize("seed", seeds(3, 20))
def test_the_root_has_the_best_information_gain(seed):
    columns, classes, labels = random_rows(seed)
    tree = grow(columns, classes, labels).tree

    def left_over(column, threshold):
        return entropy(classes[column <= threshold]) + entropy(classes[column > threshold])

    best = min(left_over(column, x) for column in columns for x in np.unique(column))
    assert left_over(columns[tree.features[0]], tree.values[0]) == pytest.approx(best, abs=0.02)


def test_thresholds_are_round_and_support_counts_the_class():
    columns, labels = np.array([[3, 20, 100, 150, 151]]), np.array([0, 1, 1, 2, 2])
    tree, found, supports = grow(columns, labels // 2, labels)
    leaves = tree.answers(np.array([[16, 17, 128, 129]]))
    assert (found[leaves].tolist(), supports[leaves].tolist()) == ([0, 1, 1, 2], [3, 3, 3, 2])
