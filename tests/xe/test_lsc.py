"""Loads, stores and atomics through the load-store cache, and its 2D blocks."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from xe.assembler import lsc
from xe.harness import (
    addresses,
    everywhere,
    random_bits,
    register_bytes,
    registers,
    run,
    slot_register,
    with_each_size,
    with_wide_registers,
)

from emugpu.errors import CheckFailed

# The type of an element in memory, and in a lane.
DATA = {"d8u32": ("u1", "ud"), "d16u32": ("u2", "ud"), "d32": ("u4", "ud"), "d64": ("u8", "uq")}


def message(arch, operation, data="d32", count=1, lanes=16, address_bits=64, **options):
    """A descriptor with its lengths, and the registers that its data takes."""
    components = options["channels"].bit_count() if "channels" in options else count
    size = components * registers(arch, lanes * (8 if data == "d64" else 4))
    options |= {"address_registers": registers(arch, lanes * address_bits // 8)}
    options |= {"returned": 0 if "store" in operation.split("_")[0] else size}
    return lsc(operation, data, count, address_bits=address_bits, **options), size


@everywhere
@pytest.mark.parametrize("form", ["d8u32 1", "d16u32 1", "d32 1", "d32 3", "d64 2"])
def test_gathers_and_scatters(arch, rng, form):
    data, count = form.split()[0], int(form[-1])
    stored, in_lane = DATA[data]
    source, target = rng.integers(0, 256, (2, 600), "u1")
    before, size = target.copy(), count * np.dtype(stored).itemsize
    reads, writes = rng.integers(0, 500, 16), rng.permutation(16) * 32 + rng.integers(0, 16, 16)
    (load, _), (store, length) = (message(arch, each, data, count) for each in ("load", "store"))
    text = f"""
        mov (1) f0.0:uw 0xFFFD:uw
        (f0.0) send.ugm (16) @c @a null:0 0 {load}
        send.ugm (16) null @b @c:{length} 0 {store}
    """
    inputs = {"a": addresses(source, reads), "b": addresses(target, writes)}
    slots = run(arch, text, inputs, buffers={"char* x": source, "char* y": target}, items=15)
    values = source[reads[:, None] + np.arange(size)]
    values[[1, 15]] = 0
    assert_array_equal(slots("c", in_lane, 16 * count).reshape(count, 16), values.view(stored).T)
    before[writes[:15, None] + np.arange(size)] = values[:15]
    assert_array_equal(target, before)


@with_wide_registers
def test_each_component_has_whole_registers(arch):
    x = np.arange(64, dtype="u4")
    text = f"send.ugm (4) @c @a null:0 0 {message(arch, 'load', count=2, lanes=4)[0]}"
    slots = run(arch, text, {"a": addresses(x, [0, 16, 32, 48])}, buffers={"int* x": x})
    assert slots("c", "ud", 32).reshape(2, 16)[:, :4].tolist() == [[0, 4, 8, 12], [1, 5, 9, 13]]


@with_each_size
def test_channel_masks_in_local_memory(arch, rng):
    b = random_bits(rng, "ud", 48)
    store, length = message(arch, "store_channels", channels=0b1101, address_bits=32)
    load, _ = message(arch, "load_channels", channels=0b1100, address_bits=32)
    text = f"""
        send.slm (16) null @a @b:{length} 0 {store}
        or (16) @a:ud @a:ud 0x10000000:ud
        send.slm (16) @c @a null:0 0 {load}
    """
    slots = run(arch, text, {"a": 16 * rng.permutation(16).astype("u4"), "b": b}, slm=256)
    assert_array_equal(slots("c", "ud", 32)[0], b[16:])


@everywhere
@pytest.mark.parametrize(("data", "count"), [("d32", 3), ("d32", 64), ("d64", 16)])
def test_blocks(arch, rng, data, count):
    x, y, size = rng.integers(0, 256, 300, "u1"), np.zeros(300, "u1"), count * int(data[1:]) // 8
    length = registers(arch, size)
    text = f"""
        (W) send.ugm (1) @c @a null:0 0 {lsc("load", data, count, block=True, returned=length)}
        (W) send.ugm (1) null @b @c:{length} 0 {lsc("store", data, count, block=True)}
    """
    inputs = {"a": addresses(x, [8]), "b": addresses(y, [16])}
    run(arch, text, inputs, buffers={"char* x": x, "char* y": y})
    assert_array_equal(y, np.pad(x[8 : 8 + size], (16, 284 - size)))


@pytest.mark.parametrize("arch", ["xe2", "xe3"])
def test_an_offset_in_the_extended_descriptor(arch):
    x = np.arange(64, dtype="u4")
    text = f"send.ugm (16) @c @a null:0 {-8 % 2**20 << 12} {message(arch, 'load')[0]}"
    slots = run(arch, text, {"a": addresses(x, 4 * np.arange(5, 21))}, buffers={"int* x": x})
    assert_array_equal(slots("c", "ud")[0], np.arange(3, 19))


def test_a_gathered_payload_on_xe3(rng):
    x, values = np.zeros(16, "u4"), random_bits(rng, "ud", 16)
    where = addresses(x, 4 * np.arange(16)[::-1])
    listed = bytes(slot_register("xe3", name) for name in "daf")
    text = f"""
        (W) mov (1) s0.2:ud {int.from_bytes(listed, "little")}:ud
        send.ugm (16) null r[s0.8] 0 {lsc("store", address_registers=3)}
    """
    run("xe3", text, {"d": where[:8], "a": where[8:], "f": values}, buffers={"int* x": x})
    assert_array_equal(x[::-1], values)


@everywhere
@pytest.mark.parametrize("mode", ["stateful", "bindless"])
def test_a_surface_ends_at_its_buffers_end(arch, mode):
    whole = np.arange(1, 101, dtype="u1")
    space, exdesc = ("table", 1 << 24) if mode == "stateful" else ("bindless", "a0.2")
    load, _ = message(arch, "load", address_bits=32, space=space)
    store, length = message(arch, "store", address_bits=32, space=space)
    option = "{ExBSO}" * (mode == "bindless" and arch in ("xe_hpg", "xe_hpc"))
    text = f"""
        (W) mov (1) a0.2:ud %x
        (W) mov (1) a0.0:ud {load}:ud
        send.ugm (16) @c @a null:0 {exdesc} a0.0 {option}
        send.ugm (16) null @b @d:{length} {exdesc} {store} {option}
    """
    offsets = 4 * np.arange(16, dtype="u4")
    inputs = {"a": offsets, "b": np.where(offsets == 40, 0, offsets)}
    buffers = {f"{mode} char* x": whole[:42]}
    if mode == "bindless":
        with pytest.raises(CheckFailed, match=r"at offset 44 of argument 1 \(x\)"):
            run(arch, text, inputs, buffers=buffers)
        assert_array_equal(whole[40:], np.arange(41, 101))
        whole[:40], inputs["b"] = np.arange(1, 41), np.where(offsets >= 40, 0, offsets)
    slots = run(arch, text, inputs, buffers=buffers)
    assert_array_equal(slots("c", "ub", 64)[0], np.pad(np.arange(1, 43), (0, 22)))
    assert_array_equal(whole, np.pad(np.arange(41, 101), (40, 0)))


def _swap_if_equal(old, x, y):
    return np.where(old == x, y, old)


ATOMICS = {
    "iinc": ("ud", 0, lambda old: old + 1),
    "idec": ("ud", 0, lambda old: old - 1),
    "atomic_load": ("ud", 0, lambda old: old),
    "atomic_store": ("ud", 1, lambda old, x: x),
    "iadd": ("ud", 1, np.add),
    "isub": ("ud", 1, np.subtract),
    "smin": ("d", 1, np.minimum),
    "smax": ("d", 1, np.maximum),
    "umin": ("ud", 1, np.minimum),
    "umax": ("ud", 1, np.maximum),
    "and": ("ud", 1, np.bitwise_and),
    "or": ("ud", 1, np.bitwise_or),
    "xor": ("ud", 1, np.bitwise_xor),
    "icas": ("ud", 2, _swap_if_equal),
    "fadd": ("f", 1, np.add),
    "fsub": ("f", 1, np.subtract),
    "fmin": ("f", 1, np.fmin),
    "fmax": ("f", 1, np.fmax),
    "fcas": ("f", 2, _swap_if_equal),
}
OTHER_SIZES = [("iadd", "uq"), ("smin", "q"), ("icas", "uq"), ("fadd", "df"), ("fadd", "hf")]


@pytest.mark.parametrize(
    ("arch", "name", "type_"),
    [(arch, name, each[0]) for arch in ("xe_hpg", "xe2") for name, each in ATOMICS.items()]
    + [("xe_hpc", *each) for each in OTHER_SIZES],
)
def test_atomics_apply_lane_by_lane(arch, rng, name, type_):
    _, count, function = ATOMICS[name]
    pool = random_bits(rng, type_, 4)
    pool = rng.normal(size=4).astype(pool.dtype) if "f" in type_ else pool
    x, operands, places = rng.choice(pool, 6), rng.choice(pool, (2, 16)), rng.integers(0, 6, 16)
    memory, olds = x.copy(), []
    for lane, place in enumerate(places):
        olds.append(memory[place])
        memory[[place]] = function(memory[[place]], *operands[:count, [lane]])
    desc, length = message(arch, name, {2: "d16u32", 4: "d32", 8: "d64"}[x.itemsize])
    text = f"send.ugm (16) @c @a {'@b' if count else 'null'}:{count * length} 0 {desc}"
    step = 2 if type_ == "hf" else 1
    inputs = {"a": addresses(x, x.itemsize * places), "b": operands.ravel().repeat(step)}
    slots = run(arch, text, inputs, buffers={"int* x": x})
    assert_array_equal(slots("c", type_, 16 * step)[0, ::step], olds)
    assert_array_equal(x, memory)


def block_payload(surface, x, y, width, height, count=1):
    address, shape = int(surface.ctypes.data), width - 1 | height - 1 << 8 | count - 1 << 16
    sizes = surface.shape[1] * surface.itemsize - 1, len(surface) - 1, surface.strides[0] - 1
    return np.array([address % 2**32, address >> 32, *sizes, x, y, shape]).astype("u4")


@with_wide_registers
@pytest.mark.parametrize(
    ("type_", "width", "height", "count", "form"),
    [
        ("ud", 8, 8, 2, ""),
        ("uw", 12, 3, 2, ""),
        ("ub", 32, 8, 1, ""),
        ("uw", 16, 16, 2, "vnni"),
        ("ub", 16, 8, 4, "vnni"),
        ("ud", 8, 16, 1, "block"),
        ("ud", 3, 6, 1, "block"),
    ],
)
def test_2d_loads(arch, rng, type_, width, height, count, form):
    whole = random_bits(rng, type_, (20, 96))
    surface, size = whole[:, :72], whole.itemsize
    corners = [(4, 1), (-4, -2), (64, 18), (200, 0)]
    desc = lsc("load_block2d", f"d{8 * size}", returned=16, **{form: True} if form else {})
    inputs = {"a": [block_payload(surface, x, y, width, height, count) for x, y in corners]}
    text = f"(W) send.ugm (1) @b @a null:0 0 {desc}"
    slots, padded = run(arch, text, inputs, buffers={"int* x": whole}), np.pad(surface, 300)
    for (x, y), contents in zip(corners, slots.bytes, strict=True):
        left = contents[1:].ravel().view(whole.dtype)
        for index in range(count):
            block = padded[300 + y :, 300 + x + index * width :][:height, :width]
            block = block.T if form == "block" else block
            rows, pitch = len(block), 1 << (block.shape[1] - 1).bit_length()
            stacked = 4 // size if form == "vnni" else 1
            got = left[: rows * pitch].reshape(-1, pitch, stacked).transpose(0, 2, 1)
            assert_array_equal(got.reshape(rows, pitch)[:, : block.shape[1]], block)
            left = left[registers(arch, rows * pitch * size) * register_bytes(arch) // size :]


@with_wide_registers
def test_2d_stores_drop_what_is_outside(arch, rng):
    whole, values = np.zeros((12, 64), "u2"), random_bits(rng, "uw", (8, 16))
    surface, has_offsets = whole[2:10, :40], arch != "xe_hpc"
    exdesc = (-2 % 1024 << 12 | 3 << 22) * has_offsets
    payload = block_payload(surface, 30 + 2 * has_offsets, 4 - 3 * has_offsets, 16, 8)
    text = f"(W) send.ugm (1) null @a @b:4 {exdesc} {lsc('store_block2d', 'd16')}"
    run(arch, text, {"a": payload, "b": values.ravel()}, buffers={"short* x": whole})
    assert_array_equal(whole, np.pad(values[:4, :10], ((6, 2), (30, 24))))
