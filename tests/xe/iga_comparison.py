"""Compares the decoder with IGA, Intel's assembler, on every field of every instruction.

    python tests/xe/iga_comparison.py FOLDER...

compares every zebin in the folders, and prints the counts. IGA is the `iga64` beside EMUGPU_OCLOC.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from xe.syntax import parse

from emugpu.xe.decoder import decode
from emugpu.xe.generations import GENERATIONS
from emugpu.xe.records import INSTRUCTION, OPERAND, File
from emugpu.xe.zebin import read_zebin

PLATFORMS = {"xe_hpg": "12p71", "xe_hpc": "12p72", "xe2": "2", "xe3": "3"}


def iga(arch, contents, *options):
    """What IGA makes of a file with these contents."""
    program = Path(os.environ["EMUGPU_OCLOC"]).with_name("iga64")
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "source"), Path(folder, "result")
        source.write_bytes(contents)
        command = [program, source, "-p", PLATFORMS[arch], "-o", result, *options]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.exists(), done.stderr
        return result.read_bytes()


def disassemble(arch, code):
    """Each instruction's bytes and IGA's text for them, with branch targets as numbers."""
    options = "-d", "-n", "-Xprint-pc", "-Xprint-hex-floats", "-Xno-print-bfnexprs"
    text = iga(arch, code, *options, "--output-on-fail").decode()
    lines = re.findall(r"^/\* \[(\w+)\] +\*/(.*)", text, re.MULTILINE)
    starts = [int(offset, 16) for offset, _ in lines]
    return [
        (code[start:end], " ".join(line.split("//")[0].split()))
        for start, end, (_, line) in zip(starts, [*starts[1:], len(code)], lines, strict=True)
    ]


def fields_of(record):
    """A decoded instruction, in the form that `parse` gives."""
    fields = {}
    for name, value in zip(INSTRUCTION.names, record.item(), strict=True):
        if INSTRUCTION[name] == OPERAND:
            fields |= {
                f"{name}.{key}": each for key, each in zip(OPERAND.names, value, strict=True)
            }
            fields[f"{name}.value"] = value[-1] % 2**64 if value[0] == File.IMMEDIATE else value[-1]
        elif name not in ("bits", "offset", "padding"):
            fields[name] = value
    return fields


def differences(arch, record, text):
    """For each field in which they differ, the decoder's value and IGA's."""
    ours = fields_of(record)
    if text.startswith("illegal"):
        return {"opcode": (ours["opcode"], 0)} if ours["opcode"] else {}
    theirs = parse(text, GENERATIONS[arch].register_bytes)
    return {
        name: (value, theirs.get(name, 0))
        for name, value in ours.items()
        if value != theirs.get(name, 0) and _is_printed(name, theirs, text)
    }


def _is_printed(name, theirs, text):
    """IGA omits an unused flag, the regions of madm, and the type and region of sync's null."""
    operand, _, field = name.partition(".")
    if name == "flag":
        return name in theirs
    if "madm" in text:
        return field not in ("vstride", "width", "hstride")
    if "sync." in text and theirs.get(f"{operand}.file") == File.ARF:
        return field in ("file", "number", "value")
    return True


def compare(zebin, seen):
    """Yield the faults in one zebin. `seen` counts each (arch, bytes), to skip repeats."""
    program = read_zebin(zebin)
    (arch,) = (a for a, each in GENERATIONS.items() if each.core_family == program.core_family())
    for name, section in program.sections.items():
        if not name.startswith(".text."):
            continue
        code = bytes(section)
        records, lines = decode(code, GENERATIONS[arch]), disassemble(arch, code)
        if len(records) != len(lines) + (records[-1]["opcode"] == 0 and len(lines[-1][0]) > 16):
            yield f"{arch} {name}: {len(records)} instructions, and IGA finds {len(lines)}"
        for record, (bits, text) in zip(records, lines, strict=False):
            seen[arch, bits] += 1
            if seen[arch, bits] == 1 and (found := differences(arch, record, text)):
                yield f"{arch} {bits.hex()} {text}: {found}"


def main(folders):
    seen, faults = Counter(), 0
    files = [path for each in folders for path in sorted(Path(each).rglob("*")) if path.is_file()]
    zebins = [path for path in files if np.fromfile(path, np.uint8, 4).tobytes() == b"\x7fELF"]
    for path in zebins:
        for fault in compare(path.read_bytes(), seen):
            print(f"{path.name}: {fault}", flush=True)
            faults += 1
    for arch in GENERATIONS:
        counts = {bits: count for (each, bits), count in seen.items() if each == arch}
        compacted = sum(len(bits) == 8 for bits in counts)
        total = sum(counts.values())
        print(f"{arch}: {total} instructions, {len(counts)} distinct, {compacted} compacted")
    print(f"{len(zebins)} zebins, {faults} differences")
    return int(faults > 0 or not zebins)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
