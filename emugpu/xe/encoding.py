"""The tables in `data/`, which say how instructions are encoded."""

from __future__ import annotations

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

Pieces = tuple[tuple[int, int], ...]
"""A field: the first bit and the number of bits of each piece, lowest first."""

STRIDES = (0, 1, 2, 4, 8, 16, 32)
TERNARY_VSTRIDES = (0, 1, 4, 8)
PACKED = 16  # added to the code of a byte type, it names the packed immediate with that encoding


class Opcode(NamedTuple):
    code: int
    format: str
    sources: int


def _rows(name: str) -> list[dict[str, str]]:
    with (Path(__file__).parent / "data" / name).open(encoding="ascii") as file:
        return list(csv.DictReader(file))


@cache
def fields(register_bytes: int) -> dict[str, dict[str, Pieces]]:
    """Each format's fields, by name."""
    formats: dict[str, dict[str, Pieces]] = {}
    for row in _rows("fields.csv"):
        spans = [[*map(int, span.split("-"))] for span in row[f"bits_{register_bytes}"].split()]
        pieces = tuple((span[0], span[-1] - span[0] + 1) for span in spans)
        formats.setdefault(row["format"], {})[row["field"]] = pieces
    return formats


@cache
def opcodes() -> dict[str, Opcode]:
    return {
        row["name"]: Opcode(int(row["code"], 16), row["format"], int(row["sources"]))
        for row in _rows("opcodes.csv")
    }


@cache
def codes(kind: str) -> dict[str, int]:
    return {row["name"]: int(row["code"], 16) for row in _rows("codes.csv") if row["kind"] == kind}


@cache
def compaction(arch: str) -> dict[str, list[int]]:
    """For each table, the 128 bits that each of its indices stands for."""
    tables: dict[str, list[int]] = {}
    for row in _rows("compaction.csv"):
        if row["arch"] == arch:
            tables.setdefault(row["table"], []).append(int(row["native_bits"], 16))
    return tables
