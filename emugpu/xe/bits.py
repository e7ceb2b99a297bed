"""Splits machine code into instructions, expands the compacted ones, and reads their fields."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray

from emugpu.xe import encoding
from emugpu.xe.generations import Generation

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

_COMPACTED = 1 << 29
_BASIC_TABLES = ("control", "datatype", "subregister", "src0")
_TERNARY_TABLES = ("control3", "source3", "subregister3")


class Bits:
    """Instructions as four rows of dwords. `bits[name]` reads a field; later formats override."""

    def __init__(self, dwords: Numbers, generation: Generation, *formats: str) -> None:
        self.dwords, self.generation = dwords, generation
        layout = encoding.fields(generation.register_bytes)
        self._fields = {name: at for each in formats for name, at in layout[each].items()}

    def __getitem__(self, name: str) -> Numbers:
        value, position = np.zeros(self.dwords.shape[1], np.int64), 0
        for first, count in self._fields[name]:
            value |= (self.dwords[first // 32] >> first % 32 & (1 << count) - 1) << position
            position += count
        return value

    def is_set(self, name: str) -> Mask:
        return self[name].astype(bool)

    def width(self, name: str) -> int:
        return sum(count for _, count in self._fields[name])

    def signed(self, name: str) -> Numbers:
        sign = 1 << self.width(name) - 1
        return (self[name] ^ sign) - sign

    def merge(self, name: str, value: Numbers) -> None:
        """OR a value into a field that has one piece."""
        ((first, _),) = self._fields[name]
        self.dwords[first // 32] |= value << first % 32


def split(code: bytes) -> tuple[Numbers, NDArray[np.uint32], Mask]:
    """Each instruction's offset, its four dwords as stored, and whether it is compacted."""
    count = len(code) // 8
    halves = np.zeros((count + 1, 2), "<u4")
    halves[:count] = np.frombuffer(code, "<u4", 2 * count).reshape(count, 2)
    is_marked, places = halves[:count, 0] & _COMPACTED != 0, np.arange(count)
    # An instruction ends with every half that has the bit, whether it is compacted or the bit is
    # data in a second half. Full instructions follow, up to the next such half.
    restarts = np.maximum.accumulate(np.where(np.roll(is_marked, 1), places, 0))
    starts = np.flatnonzero((places - restarts) % 2 == 0)
    is_compacted = is_marked[starts]
    stored = np.hstack([halves[starts], halves[starts + 1] * ~is_compacted[:, None]])
    return starts * 8, stored, is_compacted


def expand(compact: Bits, is_ternary: Mask, is_dpas: Mask) -> Numbers:
    """The dwords of the full instructions that compacted ones stand for."""
    generation, tables = compact.generation, _tables(compact.generation.compaction)

    def gathered(format_: str, names: tuple[str, ...]) -> Bits:
        full = Bits(np.zeros_like(compact.dwords), generation, "common", format_)
        for name in names:
            index, table = compact[f"{name}_index"], tables[name]
            for_dpas = tables.get(f"dpas_{name}", table)
            full.dwords |= np.where(is_dpas, for_dpas[:, index], table[:, index])
        for name in ("opcode", "scoreboard", "dst_register", "src0_register"):
            full.merge(name, compact[name])
        return full

    ternary, basic = gathered("ternary", _TERNARY_TABLES), gathered("basic", _BASIC_TABLES)
    ternary.merge("src1_register", compact["src1_register"])
    ternary.merge("src2_register", compact["src2_register"])

    in_src0 = basic.is_set("src0_immediate")
    has_immediate = in_src0 | basic.is_set("src1_immediate")
    immediate = _immediate(compact, np.where(in_src0, basic["src0_type"], basic["src1_type"]))
    basic.dwords |= tables["src1"][:, compact["src1_index"]] * ~has_immediate
    basic.merge("src1_register", compact["src1_register"])
    basic.dwords[3] = np.where(has_immediate, immediate, basic.dwords[3])
    return np.where(is_ternary, ternary.dwords, basic.dwords)


def _immediate(compact: Bits, type_: Numbers) -> Numbers:
    """Twelve bits are the top of a float, and the bottom of anything else."""
    types, value = encoding.codes("type"), compact["immediate"]
    return np.select(
        [type_ == types["f"], type_ == types["hf"], (type_ == types["d"]) | (type_ == types["w"])],
        [value << 20, value << 4, compact.signed("immediate") & 0xFFFFFFFF],
        value,
    )


@cache
def _tables(arch: str) -> dict[str, Numbers]:
    return {
        name: np.array([[bits >> low & 0xFFFFFFFF for bits in table] for low in (0, 32, 64, 96)])
        for name, table in encoding.compaction(arch).items()
    }
