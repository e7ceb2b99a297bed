"""Every unit's vector kernels on the values at which their fast paths give way."""

import numpy as np
import oracle
import pytest
from oracle.units import unit_chain

import emugpu
from emugpu.devices.units import UNITS
from emugpu.problem.dtypes import DType

FORMS = [(name, format_, sums) for name, unit in UNITS.items() for format_, sums in unit]


def normal(rng, shape, limits):
    return rng.standard_normal(shape)


def mostly_zeros(rng, shape, limits):
    return rng.standard_normal(shape) * (rng.random(shape) < 0.15)


def spread(rng, shape, limits):
    exponents = rng.integers(limits.minexp - limits.nmant, limits.maxexp // 2, shape)
    return np.ldexp(rng.standard_normal(shape), exponents)


def around_2_to_the_minus_48(rng, shape, limits):
    lowest = max(limits.minexp - limits.nmant, rng.choice([-48, -49, -66]))
    return np.ldexp(rng.choice([-1.5, 1, 1.25], shape), rng.integers(lowest, lowest + 3, shape))


def largest_of_one_sign(rng, shape, limits):
    """Their sum can pass the range of the int32 in which it is kept."""
    return np.full(shape, 2 - float(limits.eps) * rng.integers(1, 3, shape))


def cancelling(rng, shape, limits):
    return rng.choice([-1, 1], shape) * rng.choice([1, 1, 1, 64, 2.0**-6], shape)


def not_finite(rng, shape, limits):
    special = rng.choice([np.inf, -np.inf, np.nan, float(limits.max), 0], shape)
    return np.where(rng.random(shape) < 0.02, special, rng.standard_normal(shape))


KINDS = [
    normal, mostly_zeros, spread, around_2_to_the_minus_48, largest_of_one_sign, cancelling,
    not_finite,
]  # fmt: skip


@pytest.mark.parametrize(("unit", "format_", "sums"), FORMS)
def test_equal_to_the_definition(rng, cpu_paths, unit, format_, sums):
    device, type_ = emugpu.Device("hopper", unit=unit), DType(format_.replace("tf32", "f32"))
    for index, kind in enumerate(KINDS):
        rows = (7, 1, 2)[index % 3]
        with np.errstate(all="ignore"):
            a, b = (kind(rng, x, type_.limits).astype(type_.numpy) for x in ((rows, 70), (70, 70)))
            c = rng.choice(KINDS)(rng, (rows, 70), sums.limits).astype(sums.numpy)
        factors = a.astype(np.float32), b.astype(np.float32)
        expected = unit_chain(*factors, c, UNITS[unit][format_, sums], [format_] * 2, sums == "f16")
        for label in cpu_paths(threads=[1]):
            got = emugpu.mma(a, b, c, device=device)
            oracle.assert_same_bits(got, expected.astype(sums.numpy), f"{kind.__name__}, {label}")


def test_the_two_fp8_formats_mix(rng, cpu_paths):
    types = DType.F8_E4M3, DType.F8_E5M2
    a, b = (
        spread(rng, x, t.limits).astype(t.numpy)
        for x, t in zip([(40, 64), (64, 3)], types, strict=True)
    )
    adder = UNITS["hopper"]["f8_e4m3", DType.F32]
    expected = unit_chain(a.astype(np.float32), b.astype(np.float32), 0, adder, types)
    for label in cpu_paths(threads=[1]):
        oracle.assert_same_bits(emugpu.mma(a, b, device="h100+cublas"), expected, label)
        oracle.assert_same_bits(emugpu.mma(b.T, a.T, device="h100+cublas").T, expected, label)
