"""The oracle itself, against results that it had no part in."""

from fractions import Fraction

import numpy as np
import oracle
import pytest
from conformance import goldens


def fill_from_oracle(golden):
    golden.options["out"][...] = oracle.matmul(golden.src, golden.weights, **golden.options)
    return golden.buffer


def test_matches_the_nocopy_goldens():
    for row in goldens.NOCOPY_INDEX:
        if not row["quirk"]:
            golden = goldens.nocopy_golden(row["file"])
            oracle.assert_same_bits(fill_from_oracle(golden), golden.expected, row["file"])


def test_matches_the_matmul_goldens():
    for case in goldens.MATMUL_CASES:
        golden = goldens.matmul_golden(case)
        fill_from_oracle(golden)
        goldens.assert_within_tolerance(golden)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_fma_gives_the_nearest_value_even_beside_a_tie(dtype):
    rng = np.random.default_rng(0)
    u = float(np.finfo(dtype).eps)
    steps = rng.integers(-3, 4, (3, 500))
    signs = rng.choice([-1, 1], 500)
    a, b, c = np.array([1 + steps[0] * u, signs * (1 + steps[1] * u) * u / 2, 1 + steps[2] * u])
    a, b, c = a.astype(dtype), b.astype(dtype), c.astype(dtype)
    for *operands, got in zip(a, b, c, oracle.fma(a, b, c, dtype), strict=True):
        x, y, z = (Fraction(float(value)) for value in operands)
        near = got, np.nextafter(got, dtype(0)), np.nextafter(got, dtype(2))
        error, *others = (abs(Fraction(float(value)) - (x * y + z)) for value in near)
        is_even = got.view(f"u{got.itemsize}") % 2 == 0
        assert error < min(others) or (error == min(others) and is_even)
