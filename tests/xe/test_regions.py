"""Which elements an instruction reads and writes: regions, addresses, masks and predicates."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from xe.harness import (
    everywhere,
    flag_bits,
    random_bits,
    register_bytes,
    run,
    slot_register,
    with_each_size,
    with_wide_registers,
)

LANES = np.arange(16)


def bits_of(value, first=0, count=16):
    return (value >> np.arange(first, first + count) & 1).astype(bool)


@with_each_size
@pytest.mark.parametrize("type_", ["ub", "uw", "ud"])
def test_source_regions(arch, rng, type_):
    a = random_bits(rng, type_, (2, 64))
    regions = [(0, 1, 0), (2, 1, 0), (8, 4, 1), (0, 4, 2), (1, 2, 0), (16, 8, 2), (1, 4, 4)]
    text = [
        f"mov (16) @{slot}:{type_} @a.3<{v};{w},{h}>:{type_}"
        for slot, (v, w, h) in zip("bcdefgh", regions, strict=True)
    ]
    slots = run(arch, "\n".join(text), {"a": a})
    for slot, (v, w, h) in zip("bcdefgh", regions, strict=True):
        assert_array_equal(slots(slot, type_), a[:, 3 + LANES // w * v + LANES % w * h])


@everywhere
def test_ternary_regions(arch, rng):
    a = random_bits(rng, "uw", (2, 128))
    slots = run(arch, "add3 (16) @b.1<2>:uw @a.2<8;2>:uw @a.5<4;0>:uw @a.1<2>:uw", {"a": a})
    expected = a[:, 2 + LANES // 4 * 8 + LANES % 4 * 2] + a[:, 5 + 4 * LANES] + a[:, 1 + 2 * LANES]
    assert_array_equal(slots("b", "uw", 32)[:, 1::2], expected)


@with_each_size
@pytest.mark.parametrize("stride", [1, 2, 4])
def test_a_destination_leaves_the_gaps_alone(arch, rng, stride):
    a, b = random_bits(rng, "uw"), random_bits(rng, "ub", (4, 128))
    slots = run(arch, f"mov (16) @b.3<{stride}>:ub @a:uw", {"a": a, "b": b})
    b[:, 3 + stride * LANES] = a
    assert_array_equal(slots("b", "ub", 128), b)


@with_each_size
@pytest.mark.parametrize(
    ("source", "step", "dst", "stride"),
    [
        ("ub", 2, "ub", 2),
        ("ub", 4, "uw", 2),
        ("b", 4, "uw", 2),
        ("uw", 2, "ub", 4),
        ("ud", 2, "w", 4),
    ],
)
def test_moves_of_bit_fields_between_strided_operands(arch, rng, source, step, dst, stride):
    a, old = random_bits(rng, source, (4, 64)), random_bits(rng, dst, (4, 128))
    x = a[:, 1 + step * LANES].astype("i8")
    results = {"mov _": x, "and _ -22:w": x & -22, "shr _ 4:w": x >> 4, "shr _ 9:w": x >> 9}
    operands = f"(16) @b.1<{stride}>:{dst} @a.1<{step};1,0>:{source}"
    for text, result in results.items():
        expected = old.copy()
        expected[:, 1 + stride * LANES] = result
        slots = run(arch, f"(W) {text.replace('_', operands)}", {"a": a, "b": old})
        assert_array_equal(slots("b", dst, 128), expected, text)


@everywhere
def test_a_move_of_fields_to_later_lanes_of_its_source(arch, rng):
    a = random_bits(rng, "uw", (4, 128))
    slots = run(arch, "(W) mov (32) @a.3<2>:uw @a<2;1,0>:uw", {"a": a})
    a[:, 3:67:2] = a[:, 0:64:2]
    assert_array_equal(slots("a", "uw", 128), a)


@everywhere
def test_sources_are_read_before_the_destination_is_written(arch, rng):
    a, b = random_bits(rng, "ud", (4, 17)), random_bits(rng, "uw")
    text = "add (16) @a.1:ud @a:ud @a.1<0;1,0>:ud\nmov (16) @b:ud @b:uw"
    slots = run(arch, text, {"a": a, "b": b})
    assert_array_equal(slots("a", "ud", 17)[:, 1:], a[:, :16] + a[:, 1:2])
    assert_array_equal(slots("b", "ud"), b)


@everywhere
def test_indirect_operands(arch, rng):
    a, picks = random_bits(rng, "ud", 64), rng.integers(2, 60, 16)
    start, result = (slot_register(arch, name) * register_bytes(arch) for name in "af")
    text = f"""
        mov (16) a0:uw @b:uw
        mov (16) @c:ud r[a0.0,-8]<1,0>:ud
        mov (8) @d:ud r[a0.4,4]<2,1>:ud
        mov (1) a0.2:uw {start + 16}:uw
        mov (1) a0.3:uw {result}:uw
        add (8) @e:ud r[a0.2,-12]<2;1,0>:ud r[a0.2]<0;1,0>:ud
        mov (4) r[a0.3,4]<2>:ud @a:ud
    """
    slots = run(arch, text, {"a": a, "b": (start + 4 * picks).astype("u2")})
    assert_array_equal(slots("c", "ud")[0], a[picks - 2])
    assert_array_equal(slots("d", "ud", 8)[0], a[picks[4:8].repeat(2) + 1 + LANES[:8] % 2])
    assert_array_equal(slots("e", "ud", 8)[0], a[1:17:2] + a[4])
    assert_array_equal(slots("f", "ud", 8)[0, 1::2], a[:4])


@everywhere
@pytest.mark.parametrize("region", ["1,0", "8;8,1"])
def test_movi_takes_the_register_from_the_first_address(arch, region, rng):
    a, size = random_bits(rng, "ud", 64), register_bytes(arch)
    picks = rng.integers(0, size // 4, 8)
    others = np.array([slot_register(arch, "a"), *rng.integers(0, 100, 7)])
    text = f"mov (8) a0:uw @b:uw\nmovi (8) @c:ud r[a0.0]<{region}>:ud null:ud"
    slots = run(arch, text, {"a": a, "b": (others * size + 4 * picks).astype("u2")})
    assert_array_equal(slots("c", "ud", 8)[0], a[picks])


@everywhere
def test_the_execution_mask_and_predicates(arch):
    flag = 0x9C35_A6F1
    text = f"""
        (W) mov (1) f1.0:ud {flag}:ud
        mov (32) @a:uw 1:uw
        mov (8|M16) @b:uw 1:uw
        (f1.0) mov (16|M16) @c:uw 1:uw
        (W&~f1.0) mov (32) @d:uw 1:uw
        (f1.1) mov (8|M8) @e:uw 1:uw
        (f1.0) sel (16|M16) @f:uw @a:uw 2:uw
    """
    slots, live = run(arch, text, simd=32, items=21), np.arange(32) < 21
    assert_array_equal(slots("a", "uw", 32)[0], live)
    assert_array_equal(slots("b", "uw", 8)[0], live[16:24])
    assert_array_equal(slots("c", "uw")[0], live[16:] & bits_of(flag, 16))
    assert_array_equal(slots("d", "uw", 32)[0], ~bits_of(flag, 0, 32))
    assert_array_equal(slots("e", "uw", 8)[0], bits_of(flag, 24, 8))
    assert_array_equal(slots("f", "uw")[0], live[16:] * (2 - bits_of(flag, 16)))


@everywhere
def test_flags_are_written_only_for_enabled_lanes(arch, rng):
    a, before = random_bits(rng, "w", 8), 0x5A5A_33CC
    text = f"""
        (W) mov (1) f0.0:ud {before}:ud
        (f0.0) cmp (8|M8) (lt)f0.0 null:w @a:w 0:w
        (W) mov (1) @f:ud f0.0:ud
    """
    expected = bits_of(before, 0, 32)
    expected[8:13] &= a[:5] < 0
    assert_array_equal(flag_bits(run(arch, text, {"a": a}, items=13), "f", 32)[0], expected)


@with_wide_registers
def test_any_and_all_reduce_over_the_instructions_channels(arch):
    flags = np.uint16([[0], [0xFF], [0xFF00], [0x0100], [0xFFFF]])
    text = """
        mov (1) f3.0:uw @a:uw
        (f3.0.any) mov (8|M8) @b:uw 1:uw
        (f3.0.all) mov (8|M8) @c:uw 1:uw
        (~f3.0.all) mov (16) @d:uw 1:uw
    """
    slots = run(arch, text, {"a": flags})
    for name, expected in {
        "b": [0, 0, 1, 1, 1],
        "c": [0, 0, 1, 0, 1],
        "d": [1, 1, 1, 1, 0],
    }.items():
        assert_array_equal(slots(name, "uw", 8), np.repeat([expected], 8, 0).T)


@pytest.mark.parametrize("size", ["v", 2, 4, 8, 16])
def test_xe_hpgs_grouped_predicates(rng, size):
    flags = random_bits(rng, "uw", (32, 2))
    suffix = size if size == "v" else f"{size}h"
    text = f"""
        mov (1) f0.0:uw @a.0:uw
        mov (1) f1.0:uw @a.1:uw
        (f0.0.any{suffix}) mov (16) @b:uw 1:uw
        (~f0.0.all{suffix}) mov (16) @c:uw 1:uw
    """
    slots, bits = run("xe_hpg", text, {"a": flags}), bits_of(flags[..., None])
    if size == "v":
        groups = bits.transpose(0, 2, 1)
    else:
        groups = bits[:, 0].reshape(32, -1, size).repeat(size, 1)
    assert_array_equal(slots("b", "uw"), groups.any(2))
    assert_array_equal(slots("c", "uw"), ~groups.all(2))


@everywhere
def test_writing_the_dispatch_mask_gives_more_channels(arch):
    text = "(W) mov (1) @a:ud sr0.2:ud\n(W) mov (1) sr0.2:ud 0xFFFF:ud\nmov (16) @b:uw 1:uw"
    slots = run(arch, text, items=3)
    assert slots("a", "ud")[0, 0] == 7
    assert slots("b", "uw").all()
