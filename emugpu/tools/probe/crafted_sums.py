"""Dot products crafted to reveal an order of summation.

Each has one large product and its negative, among many small products. A small product loses bits
or vanishes if it is added to a large one, and survives if it is added after the two have cancelled.
So the result, even in 16 bits, tells in which order the products were added.
"""

from __future__ import annotations

import numpy as np

from emugpu.tools.probe.subject import ProbedSums, Subject

LARGE = 2.0**14
"""The size of the large products. Every accumulator type can hold it, even f16."""


class SumCrafter:
    """Makes the subject compute sums of chosen products, within the range of its input type."""

    def __init__(self, subject: Subject, rng: np.random.Generator) -> None:
        self.subject, self.rng = subject, rng
        # One fp8 operand has too little range, so the row is large at even k and small at odd k.
        self.stride = 2 if subject.type.bits == 8 else 1
        self._row = np.resize([2.0**8, 2.0**-6] if self.stride == 2 else [1.0], subject.k)

    def count(self, wanted: int) -> int:
        """A number of sums near `wanted` that fills whole calls, and takes at most 12 of them."""
        per_call = self.subject.sums_per_call
        return wanted if per_call >= wanted else per_call * min(-(-wanted // per_call), 12)

    def small_products(self, ends: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """Column j has `ends[j]` random products of about `LARGE / 2**depths[j]`, then zeros."""
        index = np.arange(self.subject.k)[:, None]
        products = np.zeros((len(index), len(ends)), np.float32)
        drawn = self.rng.standard_normal((min(ends.max(), len(index)), len(ends)), np.float32)
        products[: len(drawn)] = drawn * (LARGE / 2.0**depths).astype(np.float32)
        return np.where((index < ends) & (index % self.stride == self.stride - 1), products, 0)

    def measure(
        self, products: np.ndarray, one: np.ndarray | int, other: np.ndarray | int
    ) -> ProbedSums:
        """The subject's column sums, with the large pair put at k indices `one` and `other`."""
        each = np.arange(products.shape[1])
        signs = self.rng.choice([-LARGE, LARGE], len(each))
        products[one, each], products[other, each] = signs, -signs
        largest = float(self.subject.type.limits.max)
        columns = np.clip(products / self._row[:, None].astype(np.float32), -largest, largest)
        return self.subject.sums(self._row, columns)
