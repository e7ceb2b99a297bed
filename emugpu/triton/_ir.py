"""A module of Triton's GPU dialect as plain Python objects.

Triton's bindings give the structure and the types. The attributes are read from the printed text.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

_TYPES: dict[str, Any] = {
    "i1": np.bool_,
    **{f"{sign}i{bits}": f"i{bits // 8}" for sign in ("", "s") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"f{bits // 8}" for bits in (16, 32, 64)},
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
}
_TYPE = re.compile(r"(?:(?:tensor|!ttg\.memdesc|!tt\.tensordesc)<)*((?:\d+x)*)(!tt\.ptr<)?(\w*)")
_OP_LINE = re.compile(r'\s*(?:%[^=]*= )?"?([a-z]+\.[\w.]+)"?(.*)')


@dataclass(eq=False)
class Value:
    """A pointer's `dtype` is int64, and its `element` names what it points to."""

    type: str
    producer: Op | None = None

    def __post_init__(self) -> None:
        sizes, pointer, self.element = _TYPE.findall(self.type)[0]
        self.shape = tuple(map(int, sizes.split("x")[:-1]))
        self.is_pointer = bool(pointer)
        self.pointee = np.dtype(_TYPES.get(self.element, np.int64))
        self.dtype = np.dtype(np.int64) if pointer else self.pointee


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Value]
    results: list[Value]
    text: str = ""
    place: str = ""  # the file and line in the kernel's source
    regions: list[list[Block]] = field(default_factory=list)

    def __post_init__(self) -> None:
        for result in self.results:
            result.producer = self

    def find(self, pattern: str, default: str = "") -> str:
        found = re.search(pattern, self.text)
        return found[1] if found else default

    def number(self, attribute: str) -> int:
        return int(self.find(rf"\b{attribute} = (-?\d+)", "0"))

    def string(self) -> str:
        """The first quoted string."""
        escaped = self.find(r'"((?:[^"\\]|\\.)*)"').encode()
        return re.sub(rb"\\(\w\w|.)", _unescaped, escaped).decode()


@dataclass(eq=False)
class Block:
    arguments: list[Value]
    ops: list[Op] = field(default_factory=list)


def all_blocks(region: list[Block]) -> Iterator[Block]:
    for block in region:
        yield block
        for op in block.ops:
            for inner in op.regions:
                yield from all_blocks(inner)


def all_ops(region: list[Block]) -> Iterator[Op]:
    return (op for block in all_blocks(region) for op in block.ops)


def read_functions(module: Any) -> dict[str, list[Block]]:
    """The body of each function. Tokens only order asynchronous work, so they are left out."""
    lines, places = _printed(module)
    values: dict[int, Value] = {}
    regions: dict[int, dict[int, Block]] = defaultdict(dict)
    functions = {}

    def read(get: Any, count: int) -> list[Value]:
        handles = [get(index) for index in range(count)]
        for handle in handles:
            if handle.id() not in values:
                values[handle.id()] = Value(str(handle.get_type()))
        return [values[x.id()] for x in handles if values[x.id()].type != "!ttg.async.token"]

    def visit(handle: Any) -> None:
        name, parent = handle.get_name(), handle.get_block()
        if name == "builtin.module":
            return
        text = lines[name].popleft() if lines[name] else ""
        operands = read(handle.get_operand, handle.get_num_operands())
        op = Op(name, operands, read(handle.get_result, handle.get_num_results()), text)
        op.place = _place(text, places)
        inner = (handle.get_region(index) for index in range(handle.get_num_regions()))
        op.regions = [list(regions[region.id()].values()) for region in inner]
        if name == "tt.func":
            functions[handle.get_str_attr("sym_name")] = op.regions[0]
        blocks = regions[parent.get_parent().id()]
        if parent.id() not in blocks:
            blocks[parent.id()] = Block(read(parent.get_argument, parent.get_num_arguments()))
        blocks[parent.id()].ops.append(op)

    module.walk(visit)
    return functions


def _printed(module: Any) -> tuple[dict[str, deque[str]], dict[str, str]]:
    """The lines of each kind of operation in order, and the table of locations."""
    text = str(module)
    lines: dict[str, deque[str]] = defaultdict(deque)
    for found in filter(None, map(_OP_LINE.match, text.splitlines())):
        lines[found[1]].append(found[2])
    return lines, dict(re.findall(r"^(#loc\d*) = (.*)", text, re.MULTILINE))


def _place(text: str, places: dict[str, str]) -> str:
    text = text.rpartition(" loc(")[2]
    while alias := re.search(r"#loc\d*", text):
        text = places[alias[0]]
    found = re.search(r'"([^"]*)":(\d+)', text)
    return f"{found[1]}:{found[2]}" if found else "an unknown line"


def _unescaped(found: re.Match[bytes]) -> bytes:
    return bytes.fromhex(found[1].decode()) if len(found[1]) == 2 else found[1]
