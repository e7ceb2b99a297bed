"""The older data ports, which Xe-HPG still uses, and Xe-HPC uses for spills."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from xe.assembler import barrier, hdc
from xe.harness import addresses, random_bits, registers, run

FLAT, LOCAL, BOUND = 255, 254, 1


def _run(text, slots, x, **options):
    return run("xe_hpg", text, slots, buffers={"stateful char* x": x}, **options)


def _header(offset):
    return np.uint32([0, 0, offset])


@pytest.mark.parametrize(("code", "size"), [(0, 16), (2, 32), (3, 64), (4, 128)])
def test_oword_blocks(rng, code, size):
    x, length = rng.integers(0, 256, 512, "u1"), registers("xe_hpg", size)
    before = x.copy()
    text = f"""
        (W) send.dc0 (16) @d @a null:0 0 {hdc(0, code, BOUND, returned=length, header=True)}
        (W) send.dc0 (16) @e @b null:0 0 {hdc(1, code, BOUND, returned=length, header=True)}
        (W) send.dc0 (16) null @c @e:{length} 0 {hdc(8, code, BOUND, header=True)}
    """
    slots = _run(text, {"a": _header(2), "b": _header(12), "c": _header(16)}, x)
    assert_array_equal(slots("d", "ub", size)[0], before[32:][:size])
    before[256:][:size] = before[12:][:size]
    assert_array_equal(x, before)


@pytest.mark.parametrize("surface", [253, 255])
def test_the_cross_thread_data_has_two_surfaces(surface):
    text = f"(W) send.dc0 (8) @b @a null:0 0 {hdc(1, 2, surface, returned=1, header=True)}"
    assert run("xe_hpg", text, buffers={"int n": np.int32(77)})("b", "d")[0, 0] == 77


def test_a_predicated_block_is_masked_dword_by_dword():
    x = np.zeros(16, "u4")
    text = f"""
        (W) mov (1) f0.0:uw 0x0F35:uw
        (W&f0.0) send.dc0 (16) null @a @b:2 0 {hdc(8, 3, BOUND, header=True)}
    """
    _run(text, {"a": _header(0), "b": np.ones(16, "u4")}, x)
    assert_array_equal(x, 0x0F35 >> np.arange(16) & 1)


def test_dword_and_byte_gathers_and_scatters(rng):
    x, places = random_bits(rng, "ud", 64), rng.permutation(16).astype("u4")
    before = x.copy()
    text = f"""
        send.dc0 (16) @d @a null:0 0 {hdc(3, 3, BOUND, sent=2, returned=2)}
        send.dc0 (16) @e @a null:0 0 {hdc(4, 1 | 1 << 2, BOUND, sent=2, returned=2)}
        send.dc0 (16) null @b @d:2 0 {hdc(11, 3, BOUND, sent=2)}
        send.dc0 (16) null @c @d:2 0 {hdc(12, 1, BOUND, sent=2)}
    """
    slots = _run(text, {"a": places, "b": 16 + places, "c": 200 + places}, x)
    pairs = before.view("u1")[places[:, None] + np.arange(2)].view("u2").ravel()
    assert_array_equal(slots("e", "uw", 32)[0, ::2], pairs)
    before[16:32], before.view("u1")[200:216] = before[:16], before[:16]
    assert_array_equal(x, before)


def test_surface_messages_skip_the_channels_that_are_off(rng):
    x, places = random_bits(rng, "ud", (16, 4)), rng.permutation(16).astype("u4")
    sixteen_lanes = 1 << 4
    text = f"""
        send.dc1 (16) @b @a null:0 0 {hdc(1, sixteen_lanes | 0b0101, BOUND, sent=2, returned=4)}
        send.dc1 (16) null @a @b:4 0 {hdc(9, sixteen_lanes | 0b1100, LOCAL, sent=2)}
        send.dc1 (16) @c @a null:0 0 {hdc(1, sixteen_lanes | 0b1101, LOCAL, sent=2, returned=2)}
    """
    slots = _run(text, {"a": 16 * places}, x, slm=256)
    assert_array_equal(slots("b", "ud", 32).reshape(2, 16), x[places, 1::2].T)
    assert_array_equal(slots("c", "ud")[0], x[places, 3])


@pytest.mark.parametrize(("control", "type_", "count"), [(4, "u1", 2), (5, "u4", 2), (2, "u8", 1)])
def test_flat_gathers_and_scatters(rng, control, type_, count):
    x, y = rng.integers(1, 256, (8, 8), "u1"), np.zeros((8, 8), "u1")
    order, size = rng.permutation(8), count * np.dtype(type_).itemsize
    length = 1 if type_ == "u1" else 2
    text = f"""
        send.dc1 (8) @c @a null:0 0 {hdc(0x10, control, FLAT, sent=2, returned=length)}
        send.dc1 (8) null @b @c:{length} 0 {hdc(0x1A, control, FLAT, sent=2)}
    """
    inputs = {"a": addresses(x, 8 * order), "b": addresses(y, 8 * np.arange(8))}
    slots = run("xe_hpg", text, inputs, buffers={"char* x": x, "char* y": y})
    assert_array_equal(y, x[order] * (np.arange(8) < size))
    if type_ == "u4":
        assert_array_equal(slots("c", "ud").reshape(2, 8), x[order].view("u4").T)


@pytest.mark.parametrize(("control", "size"), [(1 << 3 | 3, 64), (3 << 3 | 3, 128)])
def test_flat_blocks(rng, control, size):
    x, y, length = rng.integers(1, 256, 256, "u1"), np.zeros(256, "u1"), size // 32
    text = f"""
        (W) send.dc1 (16) @c @a null:0 0 {hdc(0x14, control, FLAT, returned=length, header=True)}
        (W) send.dc1 (16) null @b @c:{length} 0 {hdc(0x15, control, FLAT, header=True)}
    """
    inputs = {"a": addresses(x, [4]), "b": addresses(y, [32])}
    run("xe_hpg", text, inputs, buffers={"char* x": x, "char* y": y})
    assert_array_equal(y, np.pad(x[4:][:size], (32, 224 - size)))


def test_atomics(rng):
    x, b, c = np.zeros(4, "u4"), random_bits(rng, "ud", 8), rng.normal(size=8).astype("f4")
    add, unsigned_max, float_add, returns, eight_lanes = 7, 12, 4, 1 << 5, 1 << 4
    text = f"""
        send.dc1 (8) @f @a @b:1 0 {hdc(2, add | eight_lanes | returns, BOUND, returned=1)}
        send.dc1 (8) null @d @b:1 0 {hdc(0x12, unsigned_max, FLAT, sent=2)}
        send.dc1 (8) null @e @c:1 0 {hdc(0x1D, float_add, FLAT, sent=2)}
    """
    slots = _run(text, {"b": b, "c": c, "d": addresses(x, [4] * 8), "e": addresses(x, [8] * 8)}, x)
    assert_array_equal(slots("f", "ud", 8)[0], b.cumsum(dtype="u4") - b)
    assert x.tolist() == [b.sum(dtype="u4"), b.max(), c.cumsum()[-1].view("u4"), 0]


@pytest.mark.parametrize("arch", ["xe_hpg", "xe_hpc"])
def test_each_thread_has_its_own_scratch_blocks(arch, rng):
    a, length = random_bits(rng, "ud", (6, 32)), registers(arch, 128)
    write = hdc(0x18, 2 << 4, 4, header=True)
    read = hdc(0x10, 1 << 4, 6, header=True, returned=length // 2)
    text = f"""
        (W) send.dc0 (16) null r0 @a:{length} 0 {write}
        {barrier()}
        (W) send.dc0 (16) @b r0 null:0 0 {read}
    """
    assert_array_equal(run(arch, text, {"a": a}, items=48, scratch=1024)("b", "ud"), a[:, 16:])
