"""Crafted sums. Each has a loud term and its negative, which cancel, among quiet ones.

A quiet term that meets a loud one loses bits or vanishes, and one that is added after the two have
cancelled survives. So the result, even in 16 bits, tells in which order the terms met.
"""

from __future__ import annotations

import numpy as np

from emugpu.tools.probe.subject import Subject, Sums

LOUD = 2.0**14
"""Any type's sum can hold it."""


class Terms:
    """Makes sums of chosen products, whatever the range of the subject's type."""

    def __init__(self, subject: Subject, rng: np.random.Generator) -> None:
        self.subject, self.rng = subject, rng
        # One fp8 factor has too little range, so the other is large at even terms and small at odd.
        self.stride = 2 if subject.type.bits == 8 else 1
        self._row = np.resize([2.0**8, 2.0**-6] if self.stride == 2 else [1.0], subject.k)

    def count(self, wanted: int) -> int:
        """As many sums as fit in whole calls: about `wanted`, and fewer where calls are narrow."""
        width = self.subject.width
        return wanted if width >= wanted else width * min(-(-wanted // width), 12)

    def quiet(self, ends: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """Columns of random products before each of `ends`, about 2**depth below the loud ones."""
        places = np.arange(self.subject.k)[:, None]
        products = np.zeros((len(places), len(ends)), np.float32)
        drawn = self.rng.standard_normal((min(ends.max(), len(places)), len(ends)), np.float32)
        products[: len(drawn)] = drawn * (LOUD / 2.0**depths).astype(np.float32)
        return np.where((places < ends) & (places % self.stride == self.stride - 1), products, 0)

    def ask(self, products: np.ndarray, one: np.ndarray | int, other: np.ndarray | int) -> Sums:
        """The subject's sums of `products`, with the loud pair at terms `one` and `other`."""
        each = np.arange(products.shape[1])
        signs = self.rng.choice([-LOUD, LOUD], len(each))
        products[one, each], products[other, each] = signs, -signs
        largest = float(self.subject.type.limits.max)
        factors = np.clip(products / self._row[:, None].astype(np.float32), -largest, largest)
        return self.subject.sums(self._row, factors)
