"""Reads a zebin, the ELF file in which Intel's compilers hand over a program."""

from __future__ import annotations

import io
import struct
from dataclasses import dataclass
from typing import NamedTuple

from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from emugpu.errors import InvalidProblem, Unsupported

MOST_SECTIONS = 1 << 14
_MACHINE = 205
_PATCH_TOKEN_TYPE = b"\x04\xff"  # the ELF type of the older container
_CORE_FAMILY_NOTE = 2


class Relocation(NamedTuple):
    offset: int
    type: int
    symbol: str
    section: str  # the symbol's, or "" if it is undefined
    value: int  # the symbol's offset in that section, plus any explicit addend


@dataclass(frozen=True)
class Zebin:
    sections: dict[str, memoryview]
    zeroed_sizes: dict[str, int]  # of the .bss sections
    relocations: dict[str, list[Relocation]]  # by the section that they change

    def core_family(self) -> int:
        """The architecture that the compatibility notes name, or 0."""
        notes, at = self.sections.get(".note.intelgt.compat", b""), 0
        while at + 12 <= len(notes):
            name_size, size, type_ = struct.unpack_from("<3I", notes, at)
            start = at + 12 + -(-name_size // 4) * 4
            if type_ == _CORE_FAMILY_NOTE:
                return int.from_bytes(notes[start : start + 4], "little")
            at = start + -(-size // 4) * 4
        return 0


def malformed(reason: str) -> InvalidProblem:
    return InvalidProblem(f"the program is not a valid zebin: {reason}")


def read_zebin(data: bytes) -> Zebin:
    is_elf = data.startswith(b"\x7fELF")
    if data.startswith(b"CTNI") or (is_elf and data[16:18] == _PATCH_TOKEN_TYPE):
        raise Unsupported(
            "the program is a patch-token binary, and the virtual GPU loads only zebins; "
            "build it with a current ocloc"
        )
    if not data.startswith(b"\x7fELF\x02\x01"):
        raise malformed("it is not a 64-bit little-endian ELF file")
    if (machine := int.from_bytes(data[18:20], "little")) != _MACHINE:
        raise malformed(f"its ELF machine is {machine}, and an Intel GPU's is {_MACHINE}")
    try:
        return _read(data)
    except (InvalidProblem, Unsupported):
        raise
    except Exception as error:  # pyelftools raises many built-in kinds on a damaged file
        raise malformed(f"its ELF tables are damaged ({str(error)[:200]!r})") from error


def _read(data: bytes) -> Zebin:
    elf = ELFFile(io.BytesIO(data))
    if elf.num_sections() > MOST_SECTIONS:
        raise Unsupported(f"the program has more than {MOST_SECTIONS} sections")
    sections, zebin = list(elf.iter_sections()), Zebin({}, {}, {})
    unread = len(data)  # Tables that overlap could otherwise ask for any amount of work.
    for section in sections:
        start, size = section["sh_offset"], section["sh_size"]
        if section["sh_type"] == "SHT_NOBITS":
            zebin.zeroed_sizes[section.name] = size
        elif section["sh_type"] != "SHT_NULL":
            if start + size > len(data):
                raise malformed(f"its section {section.name[:80]!r} runs past the end of the file")
            zebin.sections[section.name] = memoryview(data)[start : start + size]
        if not isinstance(section, RelocationSection):
            continue
        target, symbols = sections[section["sh_info"]].name, sections[section["sh_link"]]
        if not target.startswith((".text", ".data")):
            continue
        if (unread := unread - size) < 0 or not isinstance(symbols, SymbolTableSection):
            raise malformed(f"its relocations for {target[:80]!r} are damaged")
        for entry in section.iter_relocations():
            if entry["r_info_sym"] >= symbols.num_symbols():
                raise malformed(f"a relocation in {target[:80]!r} has no symbol")
            symbol = symbols.get_symbol(entry["r_info_sym"])
            home = symbol["st_shndx"]
            zebin.relocations.setdefault(target, []).append(
                Relocation(
                    entry["r_offset"],
                    entry["r_info_type"],
                    symbol.name[:200],
                    sections[home].name if isinstance(home, int) else "",
                    symbol["st_value"] + (entry["r_addend"] if entry.is_RELA() else 0),
                )
            )
    return zebin
