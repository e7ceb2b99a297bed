"""Runs random instructions on random registers, with each of the CPU's instruction sets.

    python tests/xe/fuzz_executor.py --seconds 600

All must leave the same registers and memory, or fail in the same words, and none may write outside
its buffers. Branches go only forwards, so every kernel ends.
"""

import random
import sys
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from xe.assembler import ARCHITECTURES, kernel, program
from xe.encoder import assemble
from xe.fuzz_loader import fuzz
from xe.harness import DTYPES, SLOT_BYTES, SLOTS, addresses, load, random_bits, with_slots
from xe.random_instructions import Writer

from emugpu import CheckFailed, Unsupported
from emugpu.backends.cpu import available_isas
from emugpu.xe.decoder import decode
from emugpu.xe.encoding import codes, opcodes
from emugpu.xe.generations import GENERATIONS
from emugpu.xe.records import File

GROUPS, MEMORY, GUARD = 3, 2048, 256
_MARK = "mov (1) null:ud 0x600DF00D:ud"
_TARGETS = {each.code: each.sources for each in opcodes().values() if each.format == "branch"}

# The last slot sets the architecture registers, and shows them afterwards.
_BEFORE = """
    (W) mov (1) f0.0:ud @h.0:ud
    (W) mov (1) f1.0:ud @h.1:ud
    (W) mov (16) a0:uw @h.8:uw
    (W) mov (16) acc0:ud @c:ud
"""
_AFTER = """
    (W) mov (1) @h.0:ud f0.0:ud
    (W) mov (1) @h.1:ud f1.0:ud
    (W) mov (16) @h.8:uw a0:uw
    (W) mov (16) @g:ud acc0:ud
"""


def _may_loop(arch, bits):
    record = decode(bits, GENERATIONS[arch])[0]
    if record["opcode"] in _TARGETS:
        is_forward = min((record["jip"], record["uip"])[: _TARGETS[record["opcode"]]]) > 0
        return not is_forward or record["opcode"] == opcodes()["calla"].code
    return (
        record["dst"]["file"] == File.ARF
        and record["dst"]["number"] >> 4 == codes("register")["ip"]
    )


def _damaged(arch, code, rng):
    """Flip a few bits of each instruction, or replace it by noise under its opcode."""
    result = b""
    for start in range(0, len(code), 16):
        word = int.from_bytes(code[start : start + 16], "little")
        if rng.random() < 0.2:
            word = word & 0x7F | rng.getrandbits(128) & rng.getrandbits(128) & ~0x7F
        for _ in range(rng.randrange(4)):
            word ^= 1 << rng.randrange(128)
        bits = word.to_bytes(16, "little")[: 8 if word >> 29 & 1 else 16]
        result += b"" if _may_loop(arch, bits) else bits
    return result


def _contents(rng, rows, writer, memory):
    """Slots of numbers, one of pointers, one of offsets, and one that the text does not name."""
    numbers, slots = np.random.default_rng(rng.getrandbits(32)), []
    for type_ in rng.choices(("ud", "uw", "ub", "uq", "f", "hf", "bf", "df"), k=len(SLOTS)):
        shape = rows, SLOT_BYTES // DTYPES[type_].itemsize
        values = random_bits(numbers, type_, shape)
        if "f" in type_:
            tame = numbers.normal(size=shape) * 4.0 ** numbers.integers(-3, 4, shape)
            values = np.where(numbers.random(shape) < 0.9, tame.astype(values.dtype), values)
        slots.append(values.view("u1"))
    step = rng.choice((1, 2, 4, 4, 8, 16))
    offsets = step * rng.choice((np.arange(64), numbers.integers(0, 64, 64)))
    offsets += rng.choice((0, 0, 64, -8, MEMORY - 64))
    slots[0][:] = addresses(memory, offsets[:32]).view("u1")
    slots[1][:] = offsets.astype("u4").view("u1")
    slots[5][:, :32] = writer.block_payload(memory.ctypes.data).view("u1")
    slots[7][:, 16:48] = writer.register_addresses().view("u1")
    return np.stack(slots, 1)


def run_case(seed):
    rng = random.Random(seed)
    arch, simd = rng.choice(ARCHITECTURES), rng.choice((16, 32, 32))
    writer, is_damaged = Writer(arch, rng), rng.random() < 0.3
    text = writer.text(rng.choice((1, 2, 4, 10)))
    body = assemble(arch, text)
    body = _damaged(arch, body, rng) if is_damaged else body
    frame = with_slots(arch, f"{_BEFORE}{_MARK}{_AFTER}")
    entry, declared, code = kernel(
        arch, "k", frame, ["stateful int* slots", "stateful int* x"], simd, 1024, scratch=1024
    )
    code = code.replace(assemble(arch, _MARK), body)
    loaded = load(arch, program(arch, [(entry, declared, code)]))

    items = rng.choice((simd, simd, simd - 5, 2 * simd))
    rows, start = GROUPS * -(-items // simd), MEMORY + 2 * GUARD
    whole = np.zeros(start + rows * len(SLOTS) * SLOT_BYTES + GUARD, "u1")
    memory, slots = whole[GUARD:][:MEMORY], whole[start:-GUARD]
    memory[:], slots[:] = list(rng.randbytes(MEMORY)), _contents(rng, rows, writer, memory).ravel()
    before, outcomes = whole.copy(), {}
    for isa in "scalar", *available_isas():
        whole[:] = before
        try:
            loaded.run("k", [GROUPS * items], [items], [slots, memory], isa=isa)
            outcomes[isa] = whole.tobytes()
        except (CheckFailed, Unsupported) as error:
            outcomes[isa] = str(error)
        guards = whole[:GUARD], whole[start - GUARD : start], whole[-GUARD:]
        case = f"{arch}, {isa}: {body.hex() if is_damaged else text}"
        assert not np.any(guards), f"a write outside the buffers on {case}"
        assert outcomes[isa] == outcomes["scalar"], f"a difference from scalar on {case}"
    return ("damaged, " * is_damaged) + ("ran" if isinstance(outcomes[isa], bytes) else "refused")


if __name__ == "__main__":
    sys.exit(fuzz(__doc__, lambda _: run_case))
