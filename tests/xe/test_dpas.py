"""The matrix instructions, against the oracle of the matrix units."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle.compare import assert_same_bits
from oracle.units import unit_chain
from xe.assembler import ARCHITECTURES
from xe.harness import DTYPES, WIDE, everywhere, random_bits, register_bytes, run

from emugpu.devices.units import UNITS
from emugpu.problem.dtypes import DType

FORMATS = {"hf": "f16", "bf": "bf16", "tf32": "tf32"}
INTEGERS = {"ub": (0, 8), "b": (-128, 8), "u4": (0, 4), "s4": (-8, 4)}


def packed_columns(b):
    """src1: lane n's dword in register j holds the j-th few terms of column n."""
    terms, lanes = b.shape
    return b.reshape(8, terms // 8, lanes).transpose(0, 2, 1).ravel()


def matrices(arch, rng, type_, rows, kind="normal"):
    lanes, terms = register_bytes(arch) // 4, 32 // DTYPES[type_].itemsize
    shapes = (rows, terms), (terms, lanes), (rows, lanes)
    if kind == "bits":
        return [random_bits(rng, t, s) for t, s in zip((type_, type_, "f"), shapes, strict=True)]
    a, b, c = (rng.normal(size=shape) * 2.0 ** rng.integers(-9, 5, shape) for shape in shapes)
    return a.astype(DTYPES[type_]), b.astype(DTYPES[type_]), c.astype("f4")


def expected(arch, type_, a, b, c):
    adder, formats = UNITS[arch][FORMATS[type_], DType.F32], [FORMATS[type_]] * 2
    with np.errstate(invalid="ignore"):
        return unit_chain(a.astype("f4"), b.astype("f4"), c, adder, formats)


def result(slots, type_, shape, thread=0):
    """What is in the slots from `@g` on."""
    return slots.bytes[thread, 6:].ravel().view(DTYPES[type_])[: np.prod(shape)].reshape(shape)


@pytest.mark.parametrize(
    ("arch", "type_"),
    [(arch, t) for arch in ARCHITECTURES for t in FORMATS if t != "tf32" or arch in WIDE],
)
def test_floats(arch, rng, type_):
    for rows, start, kind in (8, "@e", "normal"), (3, "null", "normal"), (8, "@e", "bits"):
        a, b, c = matrices(arch, rng, type_, rows, kind)
        text = f"dpas.8x{rows} ({b.shape[1]}) @g:f {start}:f @c:{type_} @a:{type_}"
        slots = run(arch, text, {"a": a.ravel(), "c": packed_columns(b), "e": c.ravel()})
        total = expected(arch, type_, a, b, c if start == "@e" else np.float32(0))
        assert_same_bits(result(slots, "f", c.shape), total, kind)
        assert not slots.bytes[0, 6:].ravel()[c.nbytes :].any()


@everywhere
def test_the_sum_is_rounded_once_and_a_zero_is_positive(arch, rng):
    """Some products sum to a tie between two floats, which a far smaller sum must break."""
    a, b, c = matrices(arch, rng, "hf", 8)
    a[:], b[:] = 0, 0
    a[:, :3], b[:3] = rng.choice([-1, 0, 1], (8, 1)), 1
    a[:, 2] *= 2.0**-10
    b[2] = rng.choice([-3, -1, 0, 1, 3], b.shape[1]) * 2.0**-13
    c[:] = rng.choice([0.0, -0.0, 2, -2, 2.0**-80, -(2.0**-80), 2.0**25, 2.0**26], c.shape)
    text = f"dpas.8x8 ({b.shape[1]}) @g:f @e:f @c:hf @a:hf"
    slots = run(arch, text, {"a": a.ravel(), "c": packed_columns(b), "e": c.ravel()})
    assert_same_bits(result(slots, "f", c.shape), expected(arch, "hf", a, b, c))


@everywhere
def test_a_chain_in_place_sees_operands_that_change(arch, rng):
    a, b, c = matrices(arch, rng, "hf", 8)
    step = f"dpas.8x8 ({b.shape[1]}) @g:f @g:f @c:hf @a:hf"
    text = f"{step}\nmov (1) @c:hf 3.0:hf\n{step}\nmov (1) @a.1:hf -2.0:hf\n{step}"
    slots = run(arch, text, {"a": a.ravel(), "c": packed_columns(b), "g": c.ravel()})
    c = expected(arch, "hf", a, b, c)
    b[0, 0] = 3
    c = expected(arch, "hf", a, b, c)
    a[0, 1] = -2
    assert_same_bits(result(slots, "f", c.shape), expected(arch, "hf", a, b, c))


@pytest.mark.parametrize("is_dummy", [True, False])
def test_the_compilers_dummy_dpas_leaves_the_sums_alone(rng, is_dummy):
    a, b, c = matrices("xe_hpg", rng, "hf", 8)
    first = "dpas.8x8 (8) @g:f null:f @c:hf @c:hf" + " {Atomic}" * is_dummy
    text = f"{first}\ndpas.8x8 (8) @g:f @g:f @c:hf @a:hf"
    slots = run("xe_hpg", text, {"a": a.ravel(), "c": packed_columns(b), "g": c.ravel()})
    if not is_dummy:
        c = expected("xe_hpg", "hf", packed_columns(b).reshape(8, 16), b, np.float32(0))
    assert_same_bits(result(slots, "f", c.shape), expected("xe_hpg", "hf", a, b, c))


def _bytes(values, bits):
    shifts = np.arange(0, 8, bits)
    return ((values.reshape(-1, len(shifts)) % (1 << bits)) << shifts).sum(1).astype("u1")


@everywhere
@pytest.mark.parametrize("types", ["b b", "ub b", "b ub", "ub ub", "s4 u4", "u4 s4"])
def test_integers_are_exact_and_wrap(arch, rng, types):
    (low_a, bits), (low_b, _) = (INTEGERS[each] for each in types.split())
    lanes, terms = register_bytes(arch) // 4, 256 // bits
    a = low_a + rng.integers(0, 1 << bits, (5, terms))
    b = low_b + rng.integers(0, 1 << bits, (terms, lanes))
    c = random_bits(rng, "d", (5, lanes))
    text = f"dpas.8x5 ({lanes}) @g:d @e:d @c:{types.split()[1]} @a:{types.split()[0]}"
    inputs = {"a": _bytes(a, bits), "c": _bytes(packed_columns(b), bits), "e": c.ravel()}
    assert_array_equal(result(run(arch, text, inputs), "d", c.shape), (a @ b + c).astype("i4"))


@pytest.mark.parametrize("rows", [8, 4, 7])
def test_dpasw_takes_half_of_src2_from_each_of_two_threads(rng, rows):
    threads = [matrices("xe_hpg", rng, "bf", rows) for _ in range(4)]
    inputs = {
        "a": [a.ravel() for a, _, _ in threads],
        "c": [packed_columns(b) for _, b, _ in threads],
        "e": [c.ravel() for _, _, c in threads],
    }
    # Each thread spoils its src2 at once, which its partner must not see.
    text = f"dpasw.8x{rows} (8) @g:f @e:f @c:bf @a:bf\nmov (8) @a:ud 0:ud"
    slots = run("xe_hpg", text, inputs, simd=8, items=32)
    for thread, (_, b, c) in enumerate(threads):
        even, odd = threads[thread & ~1][0], threads[thread | 1][0]
        a = np.vstack([even[: (rows + 1) // 2], odd[: rows // 2]])
        assert_same_bits(result(slots, "f", c.shape, thread), expected("xe_hpg", "bf", a, b, c))
