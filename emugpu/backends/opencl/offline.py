"""Machine code for Intel's GPUs from Intel's offline compiler, which needs no GPU."""

from __future__ import annotations

import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from emugpu.backends.opencl.source import Source
from emugpu.errors import Unsupported
from emugpu.ocloc import find_ocloc, run_ocloc

_OCLOC_DEVICES = {
    "gen9": "skl",
    "xe_lp": "tgllp",
    "xe_hpg": "dg2-g10",
    "xe_hpc": "pvc",
    "xe2": "bmg-g21",
    "xe3": "ptl-h",
}

# ocloc 22.43 has these built-ins, and declares them only when told to.
_DECLARE_DPAS = "-Dcl_intel_subgroup_matrix_multiply_accumulate"

_INSTRUCTION = re.compile(r"^\s*(?:\([^)]*\)\s*)?([a-z]\w*)[.\w]*(?:\s|$)")
_LABEL = re.compile(r"^(\w+):")


@dataclass(frozen=True)
class MachineCode:
    """Statistics of the kernel `gemm`. Its main loop is the inner loop that multiplies most."""

    registers: int  # how many the code uses, out of a thread's 128
    spill_bytes: int
    private_bytes: int  # arrays that the compiler keeps in memory
    instructions: int
    main_loop: dict[str, int]  # by opcode
    dpas: int = 0  # matrix instructions, anywhere in the kernel


def why_unavailable(arch: str) -> str | None:
    """Why ocloc cannot compile for this architecture, or None if it can."""
    if arch not in _OCLOC_DEVICES:
        return f"Intel's offline compiler has no target for {arch}"
    try:
        usage = run_ocloc(find_ocloc(), ["compile", "--help"]).stdout
    except Unsupported as error:
        return str(error)
    if _OCLOC_DEVICES[arch] not in usage:
        return f"this release of ocloc, Intel's offline compiler, has no target for {arch}"
    return None


def compile_offline(source: Source, arch: str) -> MachineCode:
    if reason := why_unavailable(arch):
        raise Unsupported(reason)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "gemm.cl").write_text(source.text, encoding="utf-8")
        command = ["compile", "-file", "gemm.cl", "-device", _OCLOC_DEVICES[arch]]
        command += ["-options", " ".join((*source.options, _DECLARE_DPAS))]
        dump = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCustomDir": str(folder)}
        done = run_ocloc(find_ocloc(), command, folder, dump)
        # After a spill the compiler may try again, so the last listing is the one that counts.
        files = sorted(folder.glob("*.asm"), key=lambda file: file.stat().st_mtime_ns)
        listings = [file.read_text(encoding="utf-8") for file in files]
    listings = [listing for listing in listings if re.search(r"\.kernel gemm\b", listing)]
    if done.returncode or not listings:
        raise Unsupported(f"ocloc gave no assembly for {arch}: {done.stdout}".strip())
    return read_listing(listings[-1])


def read_listing(listing: str) -> MachineCode:
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    loops: list[range] = []
    registers: set[str] = set()
    for line in listing.splitlines():
        code = line.partition("//")[0]
        if label := _LABEL.match(code):
            labels[label[1]] = len(opcodes)
        elif instruction := _INSTRUCTION.match(code):
            opcodes.append(instruction[1])
            registers.update(re.findall(r"\br\d+\b", code))
            loops += [range(labels[word], len(opcodes)) for word in code.split() if word in labels]
    innermost = [
        Counter(opcodes[loop.start : loop.stop])
        for loop in loops
        if not any(other != loop and other.start in loop and other[-1] in loop for other in loops)
    ]
    main = max(innermost, key=_multiplications, default=Counter[str]())
    return MachineCode(
        registers=len(registers),
        spill_bytes=_figure(listing, r"\.spill size (\d+)"),
        private_bytes=_figure(listing, r"\.private memory size (\d+)"),
        instructions=len(opcodes),
        main_loop=dict(main.most_common()),
        dpas=opcodes.count("dpas"),
    )


def _multiplications(loop: Counter[str]) -> int:
    return loop["mad"] + loop["dp4a"] + loop["mul"]


def _figure(listing: str, pattern: str) -> int:
    found = re.search(pattern, listing)
    return int(found[1]) if found else 0
