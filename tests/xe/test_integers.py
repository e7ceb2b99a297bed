"""Integer instructions, against Python's exact integers."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from xe.harness import (
    DTYPES,
    everywhere,
    flag_bits,
    random_bits,
    run,
    with_each_size,
    with_wide_registers,
)


def _signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _field(width, offset, value):
    width, offset = width & 31, offset & 31
    return value >> offset & (1 << width) - 1


def _dot_of_bytes(total, x, y):
    return total + sum(_signed(x >> at, 8) * (y >> at & 255) for at in (0, 8, 16, 24))


def _towards_zero(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


# Each instruction's exact result, and the types of its destination and sources.
OPERATIONS = {
    "mov": (lambda x: x, ["d b", "d uw", "uw d", "ub d", "ud w", "b b"]),
    "add": (operator.add, ["d d d", "ud ud w", "w ub b", "uw uw uw", "d uw w"]),
    "mul": (operator.mul, ["d d w", "ud ud uw", "d w w", "w b ub"]),
    "avg": (lambda x, y: x + y + 1 >> 1, ["d d d", "ud ud ud", "w w w"]),
    "add3": (lambda x, y, z: x + y + z, ["d d d d", "d ud w uw", "w w w w"]),
    "mad": (lambda x, y, z: x + y * z, ["d d d w", "ud ud uw uw", "w w w w"]),
    "dp4a": (_dot_of_bytes, ["d d d ud"]),
    "and": (operator.and_, ["ud ud ud", "uw uw uw", "d d w"]),
    "or": (operator.or_, ["ud ud ud", "d ub w"]),
    "xor": (operator.xor, ["ud ud ud", "w w w"]),
    "not": (operator.invert, ["ud ud", "w w"]),
    "bfn.0xCA": (lambda x, y, z: z & y | ~z & x, ["ud ud ud ud", "uw uw uw uw"]),
    "shl": (lambda x, y: x << (y & 31), ["d d d", "ud uw uw", "uw uw w"]),
    "shr": (lambda x, y: x >> (y & 31), ["ud ud ud", "uw uw uw", "uw ud uw"]),
    "asr": (lambda x, y: x >> (y & 31), ["d d d", "w w w", "d b uw"]),
    "rol": (lambda x, y: x << (y & 31) | x >> 32 - (y & 31), ["ud ud ud"]),
    "ror": (lambda x, y: x >> (y & 31) | x << 32 - (y & 31), ["ud ud ud"]),
    "cbit": (int.bit_count, ["ud ud", "ud uw"]),
    "lzd": (lambda x: 32 - x.bit_length(), ["ud ud"]),
    "fbh": (lambda x: 32 - max(x, ~x).bit_length() if max(x, ~x) else -1, ["ud ud", "ud d"]),
    "fbl": (lambda x: (x & -x).bit_length() - 1, ["ud ud"]),
    "bfrev": (lambda x: int(f"{x:032b}"[::-1], 2), ["ud ud"]),
    "bfe": (_field, ["ud ud ud ud"]),
    "bfi1": (lambda width, offset: (1 << (width & 31)) - 1 << (offset & 31), ["ud ud ud"]),
    "bfi2": (lambda m, x, y: (x * (m & -m)) & m | y & ~m, ["ud ud ud ud"]),
}
LONG_OPERATIONS = {
    "mov": (lambda x: x, ["q d", "uq ud", "d q", "q q", "uq b"]),
    "add": (operator.add, ["q q q", "uq uq d", "q d ud"]),
    "mul": (operator.mul, ["q d d", "uq ud ud"]),
    "and": (operator.and_, ["uq uq uq"]),
    "shl": (lambda x, y: x << (y & 63), ["q q d", "uq ud uw"]),
    "shr": (lambda x, y: x >> (y & 63), ["uq uq ud"]),
    "asr": (lambda x, y: x >> (y & 63), ["q q d"]),
}
COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "gt", "ge", "lt", "le")}


def exactly(function, *arrays):
    return np.frompyfunc(function, len(arrays), 1)(*(each.astype(object) for each in arrays))


def stored(exact, type_, saturate=False):
    limits = np.iinfo(DTYPES[type_])
    exact = np.clip(exact, limits.min, limits.max) if saturate else exact
    return (exact % 2**limits.bits).astype(f"u{limits.bits // 8}").view(DTYPES[type_])


def check(arch, rng, name, function, types, saturate=False):
    result, *sources = types.split()
    inputs = {slot: random_bits(rng, type_) for slot, type_ in zip("abc", sources, strict=False)}
    operands = " ".join(f"@{slot}:{type_}" for slot, type_ in zip("abc", sources, strict=False))
    text = f"{name} (16) {'(sat)' * saturate}@d:{result} {operands}"
    expected = stored(exactly(function, *inputs.values()), result, saturate)
    assert_array_equal(run(arch, text, inputs)("d", result), expected, text)


@with_each_size
@pytest.mark.parametrize("name", OPERATIONS)
def test_results_wrap(arch, rng, name):
    function, signatures = OPERATIONS[name]
    for types in signatures:
        check(arch, rng, name, function, types)


@pytest.mark.parametrize("name", LONG_OPERATIONS)
def test_64_bits(rng, name):
    function, signatures = LONG_OPERATIONS[name]
    for types in signatures:
        check("xe_hpc", rng, name, function, types)
        if name in ("mov", "add"):
            check("xe2", rng, name, function, types, saturate=True)


@pytest.mark.parametrize("name", ["mov", "add", "add3", "dp4a"])
def test_saturation_clamps_the_exact_result(rng, name):
    function, signatures = OPERATIONS[name]
    for types in signatures:
        check("xe3", rng, name, function, types, saturate=True)


@everywhere
def test_modifiers_apply_to_widened_values(arch, rng):
    a, b = random_bits(rng, "ud"), random_bits(rng, "w")
    text = """
        add (16) (sat)@c:d -@a:ud (abs)@b:w
        and (16) @d:ud ~@a:ud 0xFFFF00:ud
        mad (16) @e:d -3:w -(abs)@b:w 7:w
    """
    slots = run(arch, text, {"a": a, "b": b})
    assert_array_equal(slots("c", "d"), stored(exactly(lambda x, y: abs(y) - x, a, b), "d", True))
    assert_array_equal(slots("d", "ud"), ~a & 0xFFFF00)
    assert_array_equal(slots("e", "d"), -3 - 7 * abs(b.astype(int)))


@everywhere
def test_packed_immediates(arch):
    text = "mov (8) @a:uw 0xF9543210:uv\nmov (8) @b:w 0xF9543210:v\nmov (4) @c:f 0xB0403800:vf"
    slots = run(arch, text)
    assert slots("a", "uw", 8).tolist() == [[0, 1, 2, 3, 4, 5, 9, 15]]
    assert slots("b", "w", 8).tolist() == [[0, 1, 2, 3, 4, 5, -7, -1]]
    assert slots("c", "f", 4).tolist() == [[0, 1.5, 2, -1]]


@with_each_size
@pytest.mark.parametrize("condition", COMPARISONS)
def test_comparisons_widen_by_each_type(arch, rng, condition):
    a, b, c = random_bits(rng, "d"), random_bits(rng, "uw"), random_bits(rng, "d")
    text = f"""
        cmp (16) ({condition})f0.0 @d:d @a:d @b:uw
        csel (16) ({condition})f0.0 @e:d 9:w @c:d @a:d
        mov (1) @f:uw f0.0:uw
    """
    slots = run(arch, text, {"a": a, "b": b, "c": c})
    holds = COMPARISONS[condition](a, b)
    assert_array_equal(slots("d", "d"), -holds.astype(int))
    assert_array_equal(flag_bits(slots, "f"), holds)
    assert_array_equal(slots("e", "d"), np.where(COMPARISONS[condition](a, 0), 9, c))


@everywhere
def test_sel_with_a_condition_is_min_or_max_and_keeps_the_flag(arch, rng):
    a, b = random_bits(rng, "d"), random_bits(rng, "d")
    text = """
        mov (1) f0.0:uw 0x1234:uw
        sel (16) (lt)f0.0 @c:d @a:d @b:d
        sel (16) (ge)f0.0 @d:ud @a:ud @b:ud
        mov (1) @f:uw f0.0:uw
    """
    slots = run(arch, text, {"a": a, "b": b})
    assert_array_equal(slots("c", "d"), np.minimum(a, b))
    assert_array_equal(slots("d", "ud"), np.maximum(a.view("u4"), b.view("u4")))
    assert_array_equal(slots("f", "uw", 1), 0x1234)


@everywhere
def test_conditions_on_a_result(arch, rng):
    a, b = random_bits(rng, "ud"), random_bits(rng, "ud")
    text = """
        add (16) (ov)f0.0 @c:ud @a:ud @b:ud
        and (16) (ne)f0.1 null:ud @a:ud 4:uw
        add (16) (lt)f1.0 @d:d @a:w -100:w
        mov (1) @e:uw f0.0:uw
        mov (1) @f:uw f0.1:uw
        mov (1) @g:uw f1.0:uw
    """
    slots = run(arch, text, {"a": a, "b": b})
    assert_array_equal(flag_bits(slots, "e"), a + b < a)
    assert_array_equal(flag_bits(slots, "f"), a & 4 != 0)
    assert_array_equal(flag_bits(slots, "g"), a.view("i2")[:, :16] < 100)


@everywhere
def test_carries_go_to_the_accumulator(arch, rng):
    a, b = random_bits(rng, "ud", (8, 8)), random_bits(rng, "ud", (8, 8))
    option = "{AccWrEn}" * (arch == "xe_hpg")
    text = f"""
        addc (8) @c:ud @a:ud @b:ud {option}
        mov (8) @d:ud acc0:ud
        subb (8) @e:ud @a:ud @b:ud {option}
        mov (8) @f:ud acc0:ud
    """
    slots = run(arch, text, {"a": a, "b": b})
    for name, expected in {"c": a + b, "d": a + b < a, "e": a - b, "f": a < b}.items():
        assert_array_equal(slots(name, "ud", 8), expected)


@everywhere
@pytest.mark.parametrize("type_", ["d", "ud"])
def test_32_bit_products(arch, rng, type_):
    a, b = random_bits(rng, type_, (8, 8)), random_bits(rng, type_, (8, 8))
    start = f"mul (8) acc0:{type_} @a:{type_} @b<2;1,0>:uw"
    low, option = ("mach", "{AccWrEn}") if arch == "xe_hpg" else ("macl", "")
    text = f"""
        {start}
        {low} (8) @c:{type_} @a:{type_} @b:{type_}
        {start}
        mach (8) @d:{type_} @a:{type_} @b:{type_} {option}
        mov (8) @e:{type_} acc0:{type_}
    """
    slots, product = run(arch, text, {"a": a, "b": b}), exactly(operator.mul, a, b)
    for name, expected in {"c": product, "d": product >> 32, "e": product}.items():
        assert_array_equal(slots(name, type_, 8), stored(expected, type_), name)


@with_wide_registers
def test_macl_uses_the_accumulators_lane_at_the_destinations_offset(arch):
    text = "mul (1) acc0.3:d @a:d 5:uw\nmacl (1) @c.3:d @a:d @b:d"
    slots = run(arch, text, {"a": np.int32([-7]), "b": np.int32([3 << 16 | 999])})
    assert slots("c", "d")[0, 3] == -7 * (3 << 16 | 5)


def test_division(rng):
    a, b = random_bits(rng, "d", (8, 8)) >> 1, random_bits(rng, "d", (8, 8)) >> 20 | 1
    text = "math.iqot (8) @c:d @a:d @b:d\nmath.irem (8) @d:d @a:d @b:d"
    slots, quotient = run("xe_hpg", text, {"a": a, "b": b}), exactly(_towards_zero, a, b)
    assert_array_equal(slots("c", "d", 8), quotient)
    assert_array_equal(slots("d", "d", 8), a - quotient * b)
