"""Feeds damaged zebins to the loader and the decoder, and their images to the executor's loader.

    python tests/xe/fuzz_loader.py --seconds 3600 [FOLDER...]

The zebins in the folders are damaged too. Only InvalidProblem and Unsupported may be raised.
"""

import argparse
import faulthandler
import itertools
import random
import re
import resource
import sys
import time
from collections import Counter
from functools import cache
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from xe.elf_writer import write_zebin
from xe.programs import RELOCATIONS, full_program

from emugpu import Device, InvalidProblem, Unsupported
from emugpu.xe.executor import Program
from emugpu.xe.generations import GENERATIONS
from emugpu.xe.image import build_image
from emugpu.xe.zebin import read_zebin

NUMBERS = (0, 1, 2, 7, 8, 9, 16, 33, 64, 255, 256, 1023, 0xFF00, 0xFFFF, 1 << 16, 1 << 24)
NUMBERS += (1 << 30, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 40, 1 << 63, (1 << 64) - 1)
YAML = (
    b"&a [*a, *a]", b"*a", b"[" * 5000, b"{a: " * 5000, b"[]", b"{}", b"~", b"''", b'"\\0"',
    b'"\\ud800"', b"-1", b"-7", b"1e9", b"0x10", b"9" * 5000, b"[1, 2]", b"[[1], 2, 3]", b"? [a]",
    b"!!python/name:os.getcwd", b"\xff", "\N{ARABIC-INDIC DIGIT ONE}".encode(), b"\n---\n", b"true",
    b"slm", b"image", b"stateful", b"bindless", b"arg_byvalue", b"buffer_address", b"bti_value",
)  # fmt: skip


def damage_bytes(data, rng):
    """Flip bits, write awkward numbers, copy spans and cut. Tables are often at either end."""
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4, 30))):
        if not data:
            break
        near_end = len(data) - 1 - rng.randrange(min(len(data), 1200))
        at = rng.choice((rng.randrange(len(data)), rng.randrange(min(len(data), 256)), near_end))
        size, kind = rng.choice((1, 2, 4, 4, 8)), rng.random()
        if kind < 0.4:
            data[at] ^= 1 << rng.randrange(8)
        elif kind < 0.85:
            at -= at % size
            data[at : at + size] = (rng.choice(NUMBERS) % 256**size).to_bytes(size, "little")
        elif kind < 0.98:
            span = data[rng.randrange(len(data)) :][: 8 * size]
            data[at : at + len(span)] = span
        else:
            del data[at:]
    return bytes(data)


def damage_yaml(text, rng):
    for _ in range(rng.choice((1, 1, 2, 5))):
        lines, words = text.split(b"\n"), list(re.finditer(rb"[\w.]+", text))
        if not words or rng.random() < 0.3:
            lines[rng.randrange(len(lines))] = rng.choice((b"", rng.choice(lines)))
            text = b"\n".join(lines)
        else:
            old, number = rng.choice(words), b"%d" % rng.choice(NUMBERS)
            new = rng.choice((rng.choice(YAML), rng.choice(words)[0], number, number))
            text = text[: old.start()] + new + text[old.end() :]
    return text


def damage(arch, zebin, rng):
    """Damage the file, or one part inside an ELF file that is sound."""
    if (kind := rng.random()) < 0.4:
        return damage_bytes(zebin, rng)
    program = read_zebin(zebin)
    kept = {k: bytes(v) for k, v in program.sections.items() if k.startswith((".text", ".data"))}
    sections, text = kept | program.zeroed_sizes, bytes(program.sections[".ze_info"])
    name, relocations = rng.choice(list(kept)), []
    if kind < 0.75:
        text = damage_yaml(text, rng)
    elif kind < 0.9:
        noise = rng.randbytes(rng.randrange(4000))
        sections[name] = rng.choice((noise, damage_bytes(kept[name], rng)))
    else:
        sections[rng.choice((".bss.const", ".bss.global"))] = rng.choice(NUMBERS)
        offset = rng.choice((4 * rng.randrange(40), rng.choice(NUMBERS)))
        symbol, home = rng.choice(RELOCATIONS)[3], rng.choice([None, *sections])
        relocations = [(name, offset, rng.randrange(5), symbol, home, rng.choice(NUMBERS))]
    return write_zebin(arch, text, sections, relocations)


@cache
def _device(arch):
    return Device(arch, 32)


def run_case(seed, corpus):
    """Load one damaged zebin and one damaged image, and say what became of the zebin."""
    rng = random.Random(seed)
    arch, zebin = rng.choice(corpus)
    try:
        image = build_image(damage(arch, zebin, rng), _device(arch), {})
        Program(image)
    except (InvalidProblem, Unsupported) as error:
        return type(error).__name__
    try:
        Program(damage_bytes(image, rng))
    except InvalidProblem:
        return "loaded, and its damaged image refused"
    return "loaded"


def own_corpus():
    return [(arch, full_program(arch)) for arch in GENERATIONS]


def fuzz(description, make_case):
    """The command line of a fuzzer. A hang or a crash prints the stack, and ends the process."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="that of the first case")
    parser.add_argument("folders", nargs="*", type=Path)
    options = parser.parse_args()
    case, outcomes, start, reported = make_case(options.folders), Counter(), time.monotonic(), 0
    faulthandler.enable()
    for seed in itertools.count(options.seed):
        faulthandler.dump_traceback_later(120, exit=True)
        try:
            outcomes[case(seed)] += 1
        except Exception as error:
            outcomes["FAULT"] += 1
            print(f"seed {seed}: {error!r}"[:2000], flush=True)
        elapsed = time.monotonic() - start
        if elapsed > min(reported + 60, options.seconds):
            reported, usage = elapsed, resource.getrusage(resource.RUSAGE_SELF)
            print(
                f"{elapsed:.0f} s ({time.process_time():.0f} s of CPU), up to seed {seed}, "
                f"peak RSS {usage.ru_maxrss}: {dict(outcomes)}",
                flush=True,
            )
        if elapsed > options.seconds:
            return int("FAULT" in outcomes)


def _with_corpus(folders):
    families = {each.core_family: arch for arch, each in GENERATIONS.items()}
    files = [path for folder in folders for path in sorted(folder.rglob("*")) if path.is_file()]
    zebins = [path.read_bytes() for path in files]
    others = [(families[read_zebin(zebin).core_family()], zebin) for zebin in zebins]
    corpus = own_corpus() * max(len(others) // 2, 1) + others
    return lambda seed: run_case(seed, corpus)


if __name__ == "__main__":
    sys.exit(fuzz(__doc__, _with_corpus))
