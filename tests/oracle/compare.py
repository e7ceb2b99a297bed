"""Comparing results."""

import numpy as np


def assert_same_bits(got, expected, note=""):
    """Equal types, shapes and bits, whatever the byte order. All NaNs count as equal."""
    got, expected = (_native(value) for value in (got, expected))
    assert got.dtype == expected.dtype, f"{got.dtype}, not {expected.dtype}. {note}"
    assert got.shape == expected.shape, f"{got.shape}, not {expected.shape}. {note}"
    bits = f"u{got.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = (got != got) & (expected != expected)
    wrong = (got.view(bits) != expected.view(bits)) & ~both_nan
    if wrong.any():
        first = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements differ; "
            f"at {first}, {got[first]!r} should be {expected[first]!r}. {note}"
        )


def ulps(got, exact):
    """The error of float32 results in units of the last place. A wrong NaN is infinite."""
    with np.errstate(all="ignore"):
        exponent = np.where(exact == 0, -125, np.maximum(np.frexp(exact)[1], -125))
        error = np.abs(got - exact) / np.ldexp(1.0, exponent - 24)
        same_infinity = np.isinf(got) & (got == exact.astype(np.float32))
    agree = same_infinity | (np.isnan(got) & np.isnan(exact))
    return np.where(agree, 0.0, np.where(np.isnan(error), np.inf, error))


def _native(value):
    array = np.asarray(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
