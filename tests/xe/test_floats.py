"""Floating-point instructions, against exact fractions and NumPy."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle.compare import assert_same_bits
from xe.harness import (
    DTYPES,
    everywhere,
    flag_bits,
    random_bits,
    run,
    slot_register,
    with_each_size,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MODES = (round, math.ceil, math.floor, math.trunc)  # in the order of cr0's bits 4 and 5
ARITHMETIC = {"add": operator.add, "mul": operator.mul, "mad": lambda x, y, z: x + y * z}
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, 1.5, -2.5, 1e-7, 6e4, 1e-40, 3e38, np.inf, -np.inf, np.nan]


def rounded(exact, type_, mode):
    limits, sign = ml_dtypes.finfo(DTYPES[type_]), -1 if exact < 0 else 1
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    result = mode(exact / step) * step
    if abs(result) > float(limits.max):
        return sign * (math.inf if abs(mode(sign * 0.75)) else float(limits.max))
    return math.copysign(result, sign)


def reference(function, arrays, type_, mode=round):
    def one(*values):
        return rounded(function(*map(Fraction, values)), type_, mode)

    exact = [each.astype(object if each.dtype.kind in "iu" else float) for each in arrays]
    return np.frompyfunc(one, len(arrays), 1)(*exact).astype(float)


def finite(rng, type_):
    """Half are of any size, and half are close enough to each other for their sums to round."""
    anything, near = random_bits(rng, type_), rng.normal(size=(4, 16)).astype(DTYPES[type_])
    return np.where(np.isfinite(anything) & (np.arange(4) < 2)[:, None], anything, near)


def special(rng, type_):
    return rng.choice(SPECIAL, (16, 16)).astype(DTYPES[type_])


def in_mode(mode, text, more=0):
    return f"(W) or (1) cr0.0:ud cr0.0:ud {MODES.index(mode) << 4 | more}:ud\n{text}"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("arch", "type_"), [("xe_hpg", "f"), ("xe2", "f"), ("xe3", "hf"), ("xe_hpc", "df")]
)
def test_arithmetic_rounds_once(arch, rng, type_, mode):
    a, b, c = (finite(rng, type_) for _ in range(3))
    text = "add (16) @d:T @a:T @b:T\nmul (16) @e:T @a:T @b:T\nmad (16) @f:T @a:T @b:T @c:T"
    slots = run(arch, in_mode(mode, text.replace("T", type_)), {"a": a, "b": b, "c": c})
    for slot, (name, function) in zip("def", ARITHMETIC.items(), strict=True):
        expected = reference(function, (a, b, c)[: 2 + (name == "mad")], type_, mode)
        assert_array_equal(slots(slot, type_).astype(float), expected, name)


@pytest.mark.parametrize("type_", ["hf", "f", "df"])
def test_special_values(rng, type_):
    a, b = special(rng, type_), special(rng, type_)
    text = """
        add (16) @c:T -@a:T (abs)@b:T
        mul (16) @d:T @a:T -(abs)@b:T
        add (16) (sat)@e:T @a:T @b:T
        sel (16) (lt)f0.0 @f:T @a:T @b:T
        sel (16) (ge)f0.0 @g:T @a:T @b:T
    """
    slots = run("xe2", text.replace("T", type_), {"a": a, "b": b})
    assert_same_bits(slots("c", type_), abs(b) - a)
    assert_same_bits(slots("d", type_), a * -abs(b))
    assert_array_equal(slots("e", type_), np.nan_to_num(np.clip(a + b, 0, 1)))
    assert_array_equal(slots("f", type_), np.fmin(a, b))
    assert_array_equal(slots("g", type_), np.fmax(a, b))


@pytest.mark.parametrize("condition", ["eq", "ne", "gt", "ge", "lt", "le", "un"])
def test_comparisons(rng, condition):
    a, b = special(rng, "f"), special(rng, "f")
    text = f"cmp (16) ({condition})f1.0 @c:f @a:f @b:f\nmov (1) @f:uw f1.0:uw"
    slots = run("xe2", text, {"a": a, "b": b})
    holds = getattr(operator, condition, lambda x, y: np.isnan(x) | np.isnan(y))(a, b)
    assert_array_equal(flag_bits(slots, "f"), holds)
    assert_array_equal(slots("c", "d"), -holds.astype(int))


@with_each_size
def test_rounding_to_whole_numbers(arch, rng):
    a = np.vstack([special(rng, "f"), finite(rng, "f") * 4])
    names = {"rndu": np.ceil, "rndd": np.floor, "rnde": np.rint, "rndz": np.trunc}
    text = "\n".join(
        f"{name} (16) @{slot}:f @a:f" for name, slot in zip(names, "bcde", strict=True)
    )
    halves = rng.integers(-99, 99, (1, 16)).astype("f4") / 8
    slots = run(arch, f"{text}\nfrc (16) @f:f @g:f", {"a": a, "g": halves})
    for function, slot in zip(names.values(), "bcde", strict=True):
        assert_same_bits(slots(slot, "f"), function(a))
    assert_array_equal(slots("f", "f")[:1], halves % 1)


@everywhere
@pytest.mark.parametrize("type_", ["hf", "f"])
def test_moves_within_one_type_keep_every_bit(arch, rng, type_):
    a, b = random_bits(rng, type_, (32, 16)), random_bits(rng, type_, (32, 16))
    a[0] = (np.full(16, np.inf, a.dtype).view(f"u{a.itemsize}") + 1).view(a.dtype)
    text = """
        mov (1) cr0.0:ud 0:ud
        mov (1) f0.0:uw 0xFF:uw
        mov (16) @c:T @a:T
        (f0.0) sel (16) @d:T @a:T @b:T
    """
    slots = run(arch, text.replace("T", type_), {"a": a, "b": b})
    assert slots("c", type_).tobytes() == a.tobytes()
    assert slots("d", type_).tobytes() == np.hstack([a[:, :8], b[:, 8:]]).tobytes()


@pytest.mark.parametrize(("type_", "bit"), [("df", 6), ("f", 7), ("hf", 10)])
def test_subnormals_are_flushed_without_their_bit_of_cr0(type_, bit):
    tiny = np.finfo(DTYPES[type_]).smallest_normal * np.array([0.5, 1, 4], DTYPES[type_])
    text = f"""
        mul (4) @c:T @a:T @b:T
        (W) xor (1) cr0.0:ud cr0.0:ud {1 << bit}:ud
        mul (4) @d:T @a:T @b:T
    """
    factors = np.array([4, 0.5, 0.5], tiny.dtype)
    slots = run("xe2", text.replace("T", type_), {"a": tiny, "b": factors})
    assert_array_equal(slots("c", type_, 3)[0], tiny * factors)
    assert_array_equal(slots("d", type_, 3)[0], tiny * factors * [0, 0, 1])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("types", ["f hf", "df f", "d f", "ud f", "uq f", "q df", "w hf", "hf f"])
def test_conversions_to_floats_follow_the_rounding_mode(rng, types, mode):
    source, result = types.split()
    a = finite(rng, source) if "f" in source else random_bits(rng, source)
    slots = run("xe2", in_mode(mode, f"mov (16) @b:{result} @a:{source}"), {"a": a})
    assert_array_equal(slots("b", result).astype(float), reference(operator.pos, [a], result, mode))


@pytest.mark.parametrize("types", ["f d", "f ud", "f ub", "hf w", "df q", "f uq"])
def test_conversions_to_integers_saturate_and_truncate_unless_cr0_says_to_round(rng, types):
    source, result = types.split()
    a = np.vstack([special(rng, source)[:4], finite(rng, source) * 9])
    limits = np.iinfo(DTYPES[result])
    for mode, bit, function in [(math.ceil, 0, math.trunc), *((m, 1 << 12, m) for m in MODES)]:
        slots = run("xe2", in_mode(mode, f"mov (16) @b:{result} @a:{source}", bit), {"a": a})
        values = np.nan_to_num(a.astype(float)).ravel().tolist()
        expected = [min(max(function(each), limits.min), limits.max) for each in values]
        assert slots("b", result).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("arch", "wide", "narrow"),
    [("xe_hpg", "f", "bf"), ("xe2", "f", "bf"), ("xe_hpc", "hf", "bf8"), ("xe3", "hf", "hf8")],
)
def test_narrow_floats(arch, rng, wide, narrow):
    a = (rng.integers(-4096, 4096, (16, 16)) / 2.0 ** rng.integers(4, 24, 16)).astype(DTYPES[wide])
    b = random_bits(rng, narrow, (16, 16))
    text = f"mov (16) @c:{narrow} @a:{wide}\nmov (16) @d:{wide} @b:{narrow}"
    slots = run(arch, text, {"a": a, "b": b})
    assert_same_bits(slots("c", narrow), a.astype("f4").astype(DTYPES[narrow]))
    assert_same_bits(slots("d", wide), b.astype("f4").astype(DTYPES[wide]))


@with_each_size
def test_mixed_operands_and_accumulators(arch, rng):
    a, b = rng.normal(size=(2, 4, 8)).astype("f4")
    c = rng.normal(size=(4, 8)).astype(DTYPES["bf"])
    text = """
        mul (8) acc1:f @a:f @c:bf
        mad (8) @d:f acc1:f @a:f @b:f
        mov (8) acc0:f @b:f
        mac (8) @e:f @a:f 2.0:f
    """
    slots = run(arch, text, {"a": a, "b": b, "c": c})
    expected = reference(ARITHMETIC["mad"], (a * c.astype("f4"), a, b), "f")
    assert_array_equal(slots("d", "f", 8), expected)
    assert_array_equal(slots("e", "f", 8), b + 2 * a)


@pytest.mark.parametrize("type_", ["hf", "f"])
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("inv", np.reciprocal),
        ("log", np.log2),
        ("exp", np.exp2),
        ("sqt", np.sqrt),
        ("rsqt", lambda x: 1 / np.sqrt(x)),
        ("sin", np.sin),
        ("cos", np.cos),
    ],
)
def test_math_is_correctly_rounded(rng, name, function, type_):
    a = np.vstack([special(rng, type_)[:4], 5 * rng.normal(size=(8, 16))]).astype(DTYPES[type_])
    a = np.where(abs(a) > 100, np.inf, a).astype(a.dtype) if name in ("sin", "cos") else a
    slots = run("xe2", f"math.{name} (16) @b:{type_} @a:{type_}", {"a": a})
    assert_same_bits(slots("b", type_), function(a.astype(float)).astype(a.dtype))


@pytest.mark.parametrize("type_", ["f", "df"])
def test_invm_gives_the_quotient_at_once(rng, type_):
    a, b = finite(rng, type_), special(rng, type_)[:4] * 3
    text = "math.invm (16) (eo)f0.0 @c.mme0:T @a.nomme:T @b.nomme:T\nmov (1) @f:uw f0.0:uw"
    slots = run("xe2", text.replace("T", type_), {"a": a, "b": b})
    assert_same_bits(slots("c", type_), a / b)
    assert flag_bits(slots, "f").all()


@pytest.mark.parametrize("lanes", [8, 16, 32])
@pytest.mark.parametrize("condition", ["lt", "ge"])
def test_the_minimum_and_maximum_of_halves_keep_the_bits_of_nans(rng, lanes, condition):
    values = np.array([0, 0x8000, 1, 0x8001, 0x3C00, 0x7C00, 0xFC00, 0x7C01, 0xFE05], "u2")
    a, b = rng.choice(values, (2, 32, lanes))
    slots = run("xe2", f"(W) sel ({lanes}) ({condition})f0.0 @c:hf @a:hf @b:hf", {"a": a, "b": b})
    x, y = (np.where(each == 0x8000, -1e-9, each.view("f2").astype(float)) for each in (a, b))
    is_first = np.isnan(y) | (x < y if condition == "lt" else x >= y)
    assert_array_equal(slots("c", "uw", lanes), np.where(is_first, a, b))


@pytest.mark.parametrize("lanes", [16, 32])
def test_a_run_of_mads_sees_sums_that_are_overwritten(rng, lanes):
    """The sums take turns as in a GEMM, but some go elsewhere, and some become factors."""
    count, memory = 128 // lanes, rng.integers(-1, 2, (4, 256)).astype("f4")
    inputs = dict(zip("abcd", np.split(memory.copy(), 4, axis=1), strict=True))
    text, first = [], slot_register("xe2", "a")
    for turn in range(48):
        addend = turn % count * lanes // 16
        dst = addend if rng.random() < 0.8 else rng.integers(8)
        factor, scalar = 10 if rng.random() < 0.8 else rng.integers(8), rng.integers(16)
        to, x, y = (slice(16 * each, 16 * each + lanes) for each in (dst, addend, factor))
        memory[:, to] = memory[:, x] + memory[:, y] * memory[:, 240 + scalar, None]
        operands = " ".join(f"r{first + each}:f" for each in (dst, addend, factor))
        text.append(f"(W) mad ({lanes}) {operands} r{first + 15}.{scalar}<0>:f")
    slots = run("xe2", "\n".join(text), inputs)
    assert_array_equal(np.hstack([slots(name, "f", 64) for name in "abcd"]), memory)
