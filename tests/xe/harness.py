"""Runs a few instructions on registers that a test fills and reads back.

`@a` to `@h` in a test's text are eight slots of 256 bytes of registers. Every thread has its own
contents for them, which are the rows of the arrays that go in and come out.
"""

import re
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from xe.assembler import ARCHITECTURES, lsc, zebin

from emugpu import Device
from emugpu.xe.executor import Program
from emugpu.xe.generations import GENERATIONS
from emugpu.xe.image import build_image

ISAS = ("scalar", "portable", "")
SLOTS, SLOT_BYTES, FIRST_SLOT = "abcdefgh", 256, 32
WIDE = tuple(arch for arch, each in GENERATIONS.items() if each.register_bytes == 64)
DTYPES = {
    name: np.dtype(type_)
    for name, type_ in {
        "ub": "u1", "uw": "u2", "ud": "u4", "uq": "u8", "b": "i1", "w": "i2", "d": "i4", "q": "i8",
        "hf": "f2", "f": "f4", "df": "f8", "bf": ml_dtypes.bfloat16, "tf32": "f4",
        "bf8": ml_dtypes.float8_e5m2, "hf8": ml_dtypes.float8_e4m3fn,
    }.items()
}  # fmt: skip

everywhere = pytest.mark.parametrize("arch", ARCHITECTURES)
with_wide_registers = pytest.mark.parametrize("arch", WIDE)
# Arithmetic differs only by the size of the registers.
with_each_size = pytest.mark.parametrize("arch", ["xe_hpg", "xe2"])


@cache
def device(arch):
    return Device(arch, 32)


def load(arch, program):
    return Program(build_image(program, device(arch)))


def register_bytes(arch):
    return GENERATIONS[arch].register_bytes


def registers(arch, size):
    """How many registers hold this many bytes."""
    return -(-size // register_bytes(arch))


def slot_register(arch, name):
    return FIRST_SLOT + SLOTS.index(name) * registers(arch, SLOT_BYTES)


def random_bits(rng, type_, shape=(4, 16)):
    """Any bit patterns, with small and extreme integers among them."""
    size = DTYPES[type_].itemsize
    top = 1 << 8 * size - 1
    values = rng.integers(0, 2 * top, shape, f"u{size}")
    edges = np.array([0, 1, 2, 5, top - 1, top, top + 1, 2 * top - 2, 2 * top - 1], f"u{size}")
    return np.where(rng.random(shape) < 0.3, rng.choice(edges, shape), values).view(DTYPES[type_])


def with_slots(arch, text):
    """The text between code that loads the slots from surface 0, and code that stores them."""
    count, index = registers(arch, SLOT_BYTES), "(W) mul (1) r17:ud r0.1:ud r0.11:ub\n"
    index += "(W) add (1) r17:ud r17:ud r0.8:ub\n(W) shl (1) r17:ud r17:ud 11:uw\n"
    block = {"count": 64, "address_bits": 32, "block": True, "space": "table"}
    loads, stores, step = index, index, f"(W) add (1) r17:ud r17:ud {SLOT_BYTES}:uw\n"
    for name in SLOTS:
        loads += f"(W) send.ugm (1) @{name} r17 null:0 0 {lsc('load', returned=count, **block)}\n"
        stores += f"(W) send.ugm (1) null r17 @{name}:{count} 0 {lsc('store', **block)}\n"
        loads, stores = loads + step, stores + step
    keep_subnormals = "(W) mov (1) cr0.0:ud 0x4C0:ud\n"
    whole = f"{loads}{keep_subnormals}{text}\n{stores}"
    return re.sub("@([a-h])", lambda found: f"r{slot_register(arch, found[1])}", whole)


class Slots:
    """What the threads left. `slots("d", "uw")` is the first 16 words of each thread's `@d`."""

    def __init__(self, contents):
        self.bytes = contents

    def __call__(self, name, type_, count=16):
        return self.bytes[:, SLOTS.index(name)].copy().view(DTYPES[type_])[:, :count]


def run(
    arch, text, slots=None, *, buffers=None, groups=None, items=None, simd=16, launch=None,
    **options,
):  # fmt: skip
    """Run the text with each of ISAS, which must agree, and return the `Slots`.

    An input has a row for each thread, or is one row for all. Other bytes start as zeros. `buffers`
    maps the declarations of further parameters to their arguments. `items` is the size of a
    work-group, and `launch` holds options for `Program.run`.
    """
    inputs = {name: np.atleast_2d(value) for name, value in (slots or {}).items()}
    buffers, items = buffers or {}, items or simd
    threads = -(-items // simd)
    groups = groups or max([1, *(len(value) // threads for value in inputs.values())])
    contents = np.zeros((groups * threads, len(SLOTS) * SLOT_BYTES), np.uint8)
    for name, value in inputs.items():
        data, start = np.ascontiguousarray(value).view(np.uint8), SLOTS.index(name) * SLOT_BYTES
        contents[:, start : start + data.shape[1]] = data

    parameters = ["stateful uchar* slots", *buffers]
    program = load(arch, zebin(arch, "test", with_slots(arch, text), parameters, simd, **options))
    arguments = [contents, *(value for name, value in buffers.items() if " " in name)]
    arrays = [each for each in arguments if isinstance(each, np.ndarray)]
    before, results = [each.copy() for each in arrays], []
    for isa in ISAS:
        for array, start in zip(arrays, before, strict=True):
            array[...] = start
        program.run("test", [groups * items], [items], arguments, isa=isa, **launch or {})
        results.append([each.tobytes() for each in arrays])
        assert results[-1] == results[0], f"{isa or 'the default ISA'} differs from {ISAS[0]}"
    return Slots(contents.reshape(-1, len(SLOTS), SLOT_BYTES))


def addresses(buffer, offsets):
    """Kernels see a buffer at the host's own address."""
    return (np.asarray(offsets, np.int64) + buffer.ctypes.data).astype(np.uint64)


def flag_bits(slots, name, lanes=16):
    """The lanes' bits of a flag register that the test moved to a slot."""
    return (slots(name, "ud", 1) >> np.arange(lanes, dtype=np.uint32) & 1).astype(bool)
