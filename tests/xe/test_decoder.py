"""The decoder and the test assembler, against IGA."""

import csv
from collections import Counter

import numpy as np
import pytest
from xe.assembler import ARCHITECTURES
from xe.encoder import assemble
from xe.iga_cases import SAMPLE, compacted, compiled, listing
from xe.iga_comparison import compare, differences, disassemble, fields_of, iga

from emugpu import Device
from emugpu.xe.decoder import decode
from emugpu.xe.generations import GENERATIONS
from emugpu.xe.image import build_image

pytestmark = pytest.mark.parametrize("arch", ARCHITECTURES)


def assert_agrees(arch, lines):
    records = decode(b"".join(bits for bits, _ in lines), GENERATIONS[arch])
    for record, (bits, text) in zip(records, lines, strict=True):
        assert not differences(arch, record, text), text
        assert record["bits"].tobytes() == bits.ljust(16, b"\0")
    assert list(records["offset"]) == list(np.cumsum([0, *records["size"][:-1]]))


def recorded(arch):
    with SAMPLE.open() as file:
        rows = [row for row in csv.DictReader(file) if row["arch"] == arch]
    return [(bytes.fromhex(row["bytes"]), row["text"]) for row in rows]


def test_the_decoder_agrees_with_igas_recorded_text(arch):
    assert len(recorded(arch)) > 150
    assert_agrees(arch, recorded(arch))


def test_the_assembler_agrees_with_igas_recorded_text(arch):
    lines = [text for _, text in recorded(arch) if "illegal" not in text]
    lines = [text.replace("Compacted", "") for text in lines]
    assert_agrees(arch, [(assemble(arch, text), text) for text in lines])


def test_instructions_are_found_whatever_their_second_halves_hold(arch, rng):
    halves = rng.integers(0, 2**64, 999, np.uint64)
    starts, at = [], 0
    while at < len(halves):
        starts.append(8 * at)
        at += 1 if int(halves[at]) >> 29 & 1 else 2
    assert list(decode(halves.tobytes(), GENERATIONS[arch])["offset"]) == starts


@pytest.mark.parametrize(
    ("line", "ones"),
    [
        ("nop", 0x1F),  # opcode 0x7F
        ("nop", 7 << 16 | 7 << 18),  # 128 lanes
        ("mov (8) r2:ud r3:ud", 7 << 81),  # a width of 128
        ("mov (8) r2:ud r3:ud", 15 << 36),  # type 15
        ("cmp (8) (le)f0.0 null:d r3:d r4:d", 1 << 92),  # condition 7
        ("math.inv (8) r2:f r3:f", 1 << 95 | 1 << 46),  # a division with an immediate in src0
        ("add (8) r2:q r3:q 1:d", 1 << 88),  # a 64-bit immediate in src1
    ],
)
def test_bits_that_are_no_instruction_are_kept(arch, line, ones):
    bits = (int.from_bytes(assemble(arch, line), "little") | ones).to_bytes(16, "little")
    bad, after = decode(bits + assemble(arch, line), GENERATIONS[arch])
    assert {name for name, value in fields_of(bad).items() if value} == {"size", "lanes"}
    assert bad["bits"].tobytes() == bits
    assert after["opcode"]


def test_half_an_instruction_at_the_end_is_illegal(arch):
    whole, half = decode(assemble(arch, "nop\nnop")[:27], GENERATIONS[arch])
    assert (whole["opcode"], half["opcode"], half["size"]) == (0x60, 0, 8)
    assert not len(decode(b"", GENERATIONS[arch]))


@pytest.mark.intel
def test_the_decoder_agrees_with_iga_on_compiled_kernels(arch):
    zebin, seen = compiled(arch), Counter()
    assert not list(compare(zebin, seen))
    assert min(Counter(len(bits) for _, bits in seen)[size] for size in (8, 16)) > 500
    assert build_image(zebin, Device(arch))


@pytest.mark.intel
def test_the_decoder_agrees_with_iga_on_random_compacted_instructions(arch):
    lines = compacted(arch, 8000)
    assert len(lines) > 4000
    assert_agrees(arch, lines)


@pytest.mark.intel
def test_the_assembler_agrees_with_igas(arch):
    theirs = iga(arch, listing(arch).encode(), "-a")
    ours = disassemble(arch, assemble(arch, listing(arch)))
    assert [text for _, text in ours] == [text for _, text in disassemble(arch, theirs)]
    assert_agrees(arch, disassemble(arch, theirs))
