"""One call of scaled dot-product attention."""

from __future__ import annotations

from typing import NamedTuple

from emugpu.problem.strided import Strided


class Attention(NamedTuple):
    """softmax(query @ key.T * scale + mask) @ value, for each head of each batch entry.

    The operands have the axes (batch, head, position, feature). Consecutive query heads share a
    head of keys and values. The mask broadcasts to (batch, head, query, key), and a "bool" one
    hides keys where it is false. With `is_causal`, query i sees the keys up to i.
    """

    query: Strided
    key: Strided
    value: Strided
    mask: Strided | None
    scale: float
    is_causal: bool

    @property
    def batch(self) -> int:
        return self.query.shape[0]

    @property
    def heads(self) -> int:
        return self.query.shape[1]

    @property
    def key_heads(self) -> int:
        return self.key.shape[1]

    @property
    def group(self) -> int:
        """How many query heads share one head of keys."""
        return self.heads // self.key_heads

    @property
    def queries(self) -> int:
        return self.query.shape[2]

    @property
    def keys(self) -> int:
        return self.key.shape[2]

    @property
    def key_size(self) -> int:
        return self.key.shape[3]

    @property
    def value_size(self) -> int:
        return self.value.shape[3]

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (*self.query.shape[:3], self.value_size)

    @property
    def visible_pairs(self) -> int:
        """The pairs of a query and a key in one head, without those that causality hides."""
        diagonal = min(self.queries, self.keys) * self.is_causal
        return diagonal * (diagonal + 1) // 2 + (self.queries - diagonal) * self.keys
