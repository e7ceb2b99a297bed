"""Every unit's vector kernels on the values at which their fast paths give way."""

from dataclasses import asdict, replace

import numpy as np
import oracle
import pytest
from oracle.units import unit_chain

import emugpu
from emugpu.devices.files import presets
from emugpu.devices.units import UNITS, Adder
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


def any_adder(rng):
    def one_of(*values):
        return values[rng.integers(len(values))]

    return Adder(
        terms=one_of(4, 8, 16, 32),
        fraction_bits=one_of(8, 13, 23, 25, 26, 27, 28),
        cut=one_of("zero", "floor"),
        entry=one_of("joint", "late"),
        final=one_of("zero", "nearest"),
        result_bits=one_of(1, 10, 13, 23, 23, 23),
        least_exponent=one_of(-300, -133, -133, -20, 0),
        flushes=one_of(False, True),
    )


def assert_adder_is_followed(adder, format_, a, b, cpu_paths):
    type_, (m, k), n = DType(format_.replace("tf32", "f32")), a.shape, b.shape[1]
    order = {"src": str(type_), "weights": str(type_), "dst": "f32", "m": m, "k": k, "n": n}
    order |= {"factors": format_, "adder": asdict(adder)}
    device = replace(presets()["h100"], orders=[order])
    with np.errstate(all="ignore"):
        a, b = a.astype(type_.numpy), b.astype(type_.numpy)
    expected = unit_chain(a.astype(np.float32), b.astype(np.float32), 0, adder, [format_] * 2)
    for label in cpu_paths(threads=[1]):
        got = emugpu.matmul(a, b, dtype=np.float32, device=device)
        oracle.assert_same_bits(got, expected, f"{adder}, {label}")


@pytest.mark.parametrize("format_", ["f16", "bf16", "tf32", "f8_e5m2"])
def test_any_adder_that_a_device_file_may_hold(rng, cpu_paths, format_):
    limits = DType(format_.replace("tf32", "f32")).limits
    for kind in KINDS * 3:
        a, b = (kind(rng, shape, limits) for shape in ((5, 70), (70, 70)))
        assert_adder_is_followed(any_adder(rng), format_, a, b, cpu_paths)


@pytest.mark.parametrize("fraction_bits", [24, 25])
@pytest.mark.parametrize("format_", ["f16", "bf16", "f8_e4m3", "f8_e5m2"])
def test_the_largest_total_of_32_products(cpu_paths, format_, fraction_bits):
    """The first instruction leaves a sum just under 2, to which the second adds its most."""
    a, b = np.zeros((2, 64)), np.full((64, 70), 2 - float(DType(format_).limits.eps))
    a[:, 0], a[:, 32:] = 1, b[0, 0]
    assert_adder_is_followed(Adder(32, fraction_bits), format_, a, b, cpu_paths)


def test_the_two_fp8_formats_mix(rng, cpu_paths):
    types = DType.F8_E4M3, DType.F8_E5M2
    a, b = (
        spread(rng, x, t.limits).astype(t.numpy)
        for x, t in zip([(40, 64), (64, 3)], types, strict=True)
    )
    adder = UNITS["hopper"]["f8_e4m3", DType.F32]
    expected = unit_chain(a.astype(np.float32), b.astype(np.float32), 0, adder, types)
    for label in cpu_paths(threads=[1]):
        oracle.assert_same_bits(emugpu.mma(a, b, device="h100"), expected, label)
        oracle.assert_same_bits(emugpu.mma(b.T, a.T, device="h100").T, expected, label)
