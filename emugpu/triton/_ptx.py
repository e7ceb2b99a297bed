"""Runs the PTX of an elementwise function on a whole block: libdevice, and inline assembly."""

from __future__ import annotations

import re
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from emugpu.errors import Unsupported
from emugpu.triton._elementwise import Function, whole
from emugpu.triton._ir import Op
from emugpu.triton._launch import Program
from emugpu.triton._memory import Memory
from emugpu.triton._numbers import unsigned
from emugpu.triton._ptx_instructions import TYPES, Instruction, decode

_STATEMENT = re.compile(r"[\s{}]*(?:([$\w]+):|(?:@(!?[%$\w]+)\s+)?([.\w:]+)([^;]*);)")
_FUNCTION = re.compile(
    r"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?(\w+)\s*\([^)]*\)[^{;]*\{(.*?)\n\}", re.S
)
_TABLE = re.compile(r"\.(?:global|const) [^;=]*\.b8 (\w+)\[(\d+)\] = \{([^}]*)\}")
_WIDTHS = {"b": 1, "c": 2, "h": 2, "r": 4, "f": 4, "l": 8, "d": 8}
_WITHOUT_EFFECT = (".", "griddepcontrol", "fence", "membar", "bar", "nanosleep", "prefetch")
_FRAME_BYTES, _FRAMES = 64, 4


class _Statement(NamedTuple):
    guard: str
    opcode: str
    operands: list[str]


class _Code(NamedTuple):
    statements: list[_Statement]
    labels: dict[str, int]


class _Module(NamedTuple):
    functions: dict[str, _Code]
    tables: Any  # the bytes of all constant tables
    addresses: dict[str, int]


def library_function(op: Op, ptx: str) -> Function:
    """The function whose kernel `_compiler.ptx_of` gave."""
    module, dtype = _module(ptx), op.results[0].dtype

    def apply(*operands: Any) -> Any:
        blocks = np.broadcast_arrays(*operands)
        given = {
            f"apply_param_{n}": unsigned(x).ravel() for n, x in enumerate((*blocks, np.int64(0)))
        }
        lanes = _Lanes(module, given, blocks[0].size, op.place)
        lanes.run(module.functions["apply"])
        return whole(lanes.read("result", dtype), (blocks[0].size,)).reshape(blocks[0].shape)

    return apply


def inline_assembly(op: Op) -> Function:
    """Each run of the code takes `packed_element` neighbours. Narrow ones share registers."""
    code, pack = _code(op.string()), op.number("packed_element")
    widths = [_WIDTHS.get(x[-1], 4) for x in op.find(r'constraints = "([^"]*)"').split(",") if x]
    shape, module = op.results[0].shape, _module("")
    count = max(1, int(np.prod(shape)) // pack)

    def words(dtype: np.dtype[Any]) -> tuple[str, int]:
        size = max(dtype.itemsize, min(4, dtype.itemsize * pack))
        return f"u{size}", dtype.itemsize * pack // size

    def apply(program: Program, *operands: Any) -> Any:
        number, given = sum(words(result.dtype)[1] for result in op.results), {}
        for block in operands:
            for word in (
                whole(block, shape).flatten().view(words(block.dtype)[0]).reshape(count, -1).T
            ):
                given[f"${number}"] = word.astype(f"u{widths[number]}")
                number += 1
        lanes = _Lanes(module, given, count, op.place, program.launch.memory)
        lanes.run(code)
        results, number = [], 0
        for result in op.results:
            type_, each = words(result.dtype)
            # Code with only side effects leaves its result unset.
            names = [f"${n}" if f"${n}" in given else "0" for n in range(number, number + each)]
            columns = [whole(lanes.read(name, np.dtype(type_)), (count,)) for name in names]
            results.append(np.stack(columns, -1).view(result.dtype).reshape(shape))
            number += each
        return results if len(results) > 1 else results[0]

    return apply


@cache
def _module(ptx: str) -> _Module:
    tables = bytearray()
    addresses = {f"__local_depot{n}": n * _FRAME_BYTES for n in range(_FRAMES)}
    for name, size, values in _TABLE.findall(ptx):
        addresses[name] = len(tables)
        tables += bytes(map(int, values.split(","))).ljust(int(size), b"\0")
    ptx = re.sub(r"//.*|^\s*\.loc\s.*", "", ptx, flags=re.MULTILINE)
    # The kernel's first thread stores the result.
    ptx = re.sub(
        r"(?:@%p\d+ )?st\.global(\.\w+)\s*\[[^]]*\],[\s{]*([^\s};]+)[\s}]*;",
        r"mov\1 result, \2;",
        ptx,
    )
    functions = {name: _code(body) for name, body in _FUNCTION.findall(ptx.replace("%tid.x", "0"))}
    return _Module(functions, np.frombuffer(tables, np.uint8), addresses)


def _code(text: str) -> _Code:
    code = _Code([], {})
    for label, guard, opcode, rest in _STATEMENT.findall(re.sub(r"//.*|/\*(?s:.*?)\*/", "", text)):
        if label:
            code.labels[label] = len(code.statements)
        elif not opcode.startswith(_WITHOUT_EFFECT):
            operands = re.findall(r"\{[^}]*\}|\([^)]*\)|[^,]+", re.sub(r"\s", "", rest))
            code.statements.append(_Statement(guard, opcode, operands))
    return code


@cache
def _literal(text: str, dtype: np.dtype[Any]) -> Any:
    if text[:2].lower() in ("0f", "0d"):
        return np.array([int(text[2:], 16)], np.uint64).astype(f"u{dtype.itemsize}").view(dtype)
    if "." in text:
        return np.array([float(text)]).astype(dtype)
    bits = np.array([int(text.rstrip("U"), 0) % 2**64], np.uint64)
    return bits != 0 if dtype == np.bool_ else bits.astype(f"u{dtype.itemsize}").view(dtype)


class _Lanes:
    """One function's registers, each with the bits of every element of the block."""

    def __init__(
        self,
        module: _Module,
        registers: dict[str, Any],
        count: int,
        place: str,
        memory: Memory | None = None,
    ) -> None:
        self._memory = memory
        self._module, self._registers, self._count, self._place = module, registers, count, place

    @cached_property
    def local(self) -> Any:
        return np.zeros((self._count, _FRAME_BYTES * _FRAMES), np.uint8)

    def run(self, code: _Code) -> None:
        """Lanes that branch wait at their label, and the earliest statement always runs next."""
        waiting: dict[int, Any] = {0: np.True_}
        while waiting and (at := min(waiting)) < len(code.statements):
            active = chosen = waiting.pop(at)
            guard, opcode, operands = code.statements[at]
            if guard:
                chosen = active & self.read(guard, TYPES["pred"])
            goes = [(at + 1, active)]
            if opcode.startswith(("bra", "ret")):
                target = code.labels[operands[0]] if operands else len(code.statements)
                goes = [x for x in ((target, chosen), (at + 1, active & ~chosen)) if x[1].any()]
            elif not guard or chosen.any():
                self._execute(opcode, operands, chosen)
            for target, lanes in goes:
                waiting[target] = waiting[target] | lanes if target in waiting else lanes

    def read(self, name: str, dtype: np.dtype[Any]) -> Any:
        if (bits := self._registers.get(name)) is not None:
            return bits.astype(f"u{dtype.itemsize}", copy=False).view(dtype)
        if name[0] in "-0123456789":
            return _literal(name, dtype)
        if name[0] == "!":
            return ~self.read(name[1:], dtype)
        if name[0] == "{":
            names = name[1:-1].split(",")
            parts = [self.read(x, np.dtype(f"u{dtype.itemsize // len(names)}")) for x in names]
            return np.stack(np.broadcast_arrays(*parts), -1).view(dtype).ravel()
        if re.match(r"%[a-z]{3}", name):
            raise Unsupported(f"{self._place}: PTX's special register {name} is not emulated")
        return _literal(str(self._module.addresses.get(name, 0)), dtype)

    def _write(self, name: str, values: Any, chosen: Any) -> None:
        bits = unsigned(values)
        if name[0] == "{":
            names = name[1:-1].split(",")
            parts = bits.copy().view(f"u{bits.itemsize // len(names)}").reshape(-1, len(names))
            for each, part in zip(names, parts.T, strict=True):
                self._write(each, part, chosen)
        elif chosen is np.True_ or name not in self._registers:
            self._registers[name] = bits
        else:
            self._registers[name] = np.where(chosen, bits, self._registers[name])

    def _execute(self, opcode: str, operands: list[str], chosen: Any) -> None:
        name, *suffixes = opcode.split(".")
        if name == "call":
            self._call(chosen, *operands)
        elif name in ("ld", "st") and (self._memory is None or "global" in suffixes):
            address, registers = operands[::-1] if name == "ld" else operands
            dtype, (base, _, offset) = TYPES[suffixes[-1]], address[1:-1].partition("+")
            for index, register in enumerate(registers.strip("{}").split(",")):
                at = int(offset or 0) + index * dtype.itemsize
                self._move(name == "ld", suffixes[0], base, at, register, dtype, chosen)
        elif instruction := decode(opcode):
            self._compute(instruction, operands, chosen)
        else:
            raise Unsupported(f"{self._place}: the PTX instruction {opcode} is not emulated")

    def _compute(self, instruction: Instruction, operands: list[str], chosen: Any) -> None:
        sources = map(self.read, operands[1:], instruction.sources)
        if instruction.carries:
            result, carry = instruction.function(self.read("carry", TYPES["pred"]), *sources)
            self._write("carry", carry, chosen)
        else:
            result = instruction.function(*sources)
        self._write(operands[0], result, chosen)

    def _move(
        self, loads: bool, space: str, base: str, at: int, register: str, dtype: Any, chosen: Any
    ) -> None:
        if space == "param":
            slot = f"{base}+{at}" if at else base
            source, target = (slot, register) if loads else (register, slot)
            self._write(target, self.read(source, dtype), chosen)
            return
        if self._memory is not None:
            self._move_global(loads, self.read(base, TYPES["s64"]) + at, register, dtype, chosen)
            return
        starts = np.where(chosen, self.read(base, TYPES["s32"]) + at, 0)
        where: Any = whole(starts, (self._count,))[:, None] + np.arange(dtype.itemsize)
        memory = self._module.tables
        if space not in ("global", "const"):
            memory, where = self.local, (np.arange(self._count)[:, None], where)
        if loads:
            self._write(register, memory[where].view(dtype).ravel(), chosen)
        else:
            new = self.read(register, dtype)[:, None].copy().view(np.uint8)
            memory[where] = np.where(np.reshape(chosen, (-1, 1)), new, memory[where])

    def _move_global(self, loads: bool, at: Any, register: str, dtype: Any, chosen: Any) -> None:
        assert self._memory is not None
        active = whole(chosen, (self._count,))
        addresses = whole(at, active.shape)[active]
        if loads:
            values = np.zeros(self._count, dtype)
            values[active] = self._memory.load(addresses, dtype, self._place)
            self._write(register, values.astype(np.int64) if dtype.kind == "i" else values, chosen)
        else:
            values = whole(self.read(register, dtype), active.shape)[active]
            self._memory.store(addresses, values, self._place)

    def _call(self, chosen: Any, result: str, name: str, arguments: str) -> None:
        names = enumerate(arguments[1:-1].split(","))
        active = np.flatnonzero(whole(chosen, (self._count,)))
        given = {
            f"{name}_param_{n}": whole(self._registers[x], (self._count,))[active] for n, x in names
        }
        callee = _Lanes(self._module, given, len(active), self._place)
        callee.local = self.local[active]
        callee.run(self._module.functions[name])
        self.local[active] = callee.local
        for slot, values in given.items():
            if slot.startswith("func_retval0"):
                spread = np.zeros(self._count, values.dtype)
                spread[active] = values
                self._write(slot.replace("func_retval0", result[1:-1]), spread, chosen)
