"""A decision tree over whole numbers, as a device file stores it."""

from __future__ import annotations

import base64
import lzma
from dataclasses import dataclass
from functools import cached_property

import numpy as np

LEAF = 255
FEATURE_BITS = 24
_MOST_NODES = 2**22
_NODE_BYTES = 5


@dataclass(frozen=True, eq=False)
class DecisionTree:
    """Nodes in breadth-first order. Each has a feature, or `LEAF`, and a value.

    A row goes to a node's first child if its feature is at most the value. A leaf's value is the
    answer.
    """

    features: np.ndarray
    values: np.ndarray

    @cached_property
    def _first_children(self) -> np.ndarray:
        return 2 * np.cumsum(self.features != LEAF, dtype=np.int32) - 1

    def answer(self, row: list[int]) -> int:
        node = 0
        while (feature := self.features.item(node)) != LEAF:
            node = self._first_children.item(node) + (row[feature] > self.values.item(node))
        return int(self.values.item(node))

    def answers(self, columns: np.ndarray) -> np.ndarray:
        """The answers for many rows, given as one array for each feature."""
        nodes = np.zeros(columns.shape[1], np.intp)
        while len(rows := np.flatnonzero(self.features[nodes] != LEAF)):
            at = nodes[rows]
            is_above = columns[self.features[at], rows] > self.values[at]
            nodes[rows] = self._first_children[at] + is_above
        return np.asarray(self.values[nodes])

    def encoded(self) -> str:
        """Base64 of xz of: the features, and then each byte of the values, sorted by feature."""
        values = self.values[np.argsort(self.features, kind="stable")].astype("<u4")
        planes = values.view(np.uint8).reshape(-1, 4).T
        return base64.b64encode(lzma.compress(self.features.tobytes() + planes.tobytes())).decode()

    @classmethod
    def decoded(cls, text: str, feature_count: int) -> DecisionTree:
        """The reverse of `encoded`. It raises ValueError unless the text is a whole tree."""
        reader = lzma.LZMADecompressor(memlimit=2**27)
        try:
            content = reader.decompress(base64.b64decode(text), _MOST_NODES * _NODE_BYTES)
        except lzma.LZMAError as error:
            raise ValueError(str(error)) from None
        if not reader.eof or not content or len(content) % _NODE_BYTES:
            raise ValueError(f"it is cut short, or has over {_MOST_NODES:,} nodes")
        features, *planes = np.frombuffer(content, np.uint8).reshape(_NODE_BYTES, -1)
        unfilled = 1 + np.cumsum(np.where(features == LEAF, -1, 1))
        if unfilled[-1] or not unfilled[:-1].all():
            raise ValueError("its nodes do not form a tree")
        if (features[features != LEAF] >= feature_count).any():
            raise ValueError("it tests an unknown feature")
        values = np.empty(len(features), np.uint32)
        values[np.argsort(features, kind="stable")] = np.stack(planes, axis=1).view("<u4")[:, 0]
        return cls(features, values)
