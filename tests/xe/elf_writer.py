"""Writes the ELF file of a zebin."""

import struct

import yaml

from emugpu.xe.generations import GENERATIONS

_PROGBITS, _SYMTAB, _STRTAB, _NOTE, _NOBITS, _REL = 1, 2, 3, 7, 8, 9


def write_zebin(arch, info, sections, relocations=()):
    """`info` is .ze_info, as data or as bytes. A section is its bytes, or the size of a .bss.

    A relocation is (section, offset, type, symbol, the symbol's section or None, its value).
    """
    note = struct.pack("<3I8sI", 8, 4, 2, b"IntelGT", GENERATIONS[arch].core_family)
    text = info if isinstance(info, bytes) else yaml.dump(info, Dumper=yaml.CSafeDumper).encode()
    sections = {".note.intelgt.compat": note, ".ze_info": text, **sections}
    numbers = {name: index for index, name in enumerate([None, ".strtab", ".symtab", *sections])}
    strings = bytearray(1)

    def string(name):
        strings.extend(name.encode() + b"\0")
        return len(strings) - len(name.encode()) - 1

    symbols, tables = bytearray(24), {}
    for index, (section, offset, type_, symbol, home, value) in enumerate(relocations, 1):
        symbols += struct.pack("<IBBHQQ", string(symbol), 0x10, 0, numbers[home], value, 0)
        tables[section] = tables.get(section, b"") + struct.pack("<QII", offset, type_, index)

    # Name, type, contents, link, info and the size of an entry.
    parts = [(".strtab", _STRTAB, strings, 0, 0, 0), (".symtab", _SYMTAB, symbols, 1, 1, 24)]
    for name, contents in sections.items():
        type_ = _NOBITS if isinstance(contents, int) else _NOTE if ".note" in name else _PROGBITS
        parts.append((name, type_, contents, 0, 0, 0))
    parts += [(f".rel{name}", _REL, rows, 2, numbers[name], 16) for name, rows in tables.items()]

    names, body, headers = [string(part[0]) for part in parts], b"", bytes(64)
    for name, (_, type_, contents, link, target, entry) in zip(names, parts, strict=True):
        size, start = contents if type_ == _NOBITS else len(contents), 64 + len(body)
        headers += struct.pack(
            "<IIQQQQIIQQ", name, type_, 0, 0, start, size, link, target, 0, entry
        )
        body += b"" if type_ == _NOBITS else contents + bytes(-size % 8)
    layout = 1, 205, 1, 0, 0, 64 + len(body), 0, 64, 0, 0, 64, len(parts) + 1, 1
    return struct.pack("<16sHHIQQQIHHHHHH", b"\x7fELF\x02\x01\x01", *layout) + body + headers
