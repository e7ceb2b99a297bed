"""The seeds of random tests, which are the only cases that `--sample` leaves out."""

import pytest


def seeds(quick, count):
    """`count` seeds, of which all but the first `quick` are slow."""
    seeded, slow = pytest.mark.seeded, pytest.mark.slow
    return [
        pytest.param(seed, marks=[seeded] if seed < quick else [seeded, slow])
        for seed in range(count)
    ]
