"""Runs a kernel's IR, with one NumPy call or so for each operation on a block."""

from __future__ import annotations

import re
from collections.abc import Generator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emugpu.devices.device import Device
from emugpu.errors import Unsupported
from emugpu.triton import _accesses, _dot, _elementwise, _ptx, _queries, _reductions
from emugpu.triton._compiler import ptx_of
from emugpu.triton._elementwise import Function
from emugpu.triton._ir import Block, Op, Value, all_blocks, all_ops
from emugpu.triton._launch import Program
from emugpu.triton._target import target_of

Values = dict[Any, Any]
"""A program's values so far. Under the key `Program` is the program itself."""
Running = Generator[bool, None, Sequence[Any]]
"""Yields when the program polls memory, as `Launch.run` expects, and returns the results."""

_FUNCTIONS = _elementwise.FUNCTIONS | _dot.TENSOR_MEMORY
_WITH_PROGRAM = (
    _accesses.BUILDERS | _queries.BUILDERS | {"tt.elementwise_inline_asm": _ptx.inline_assembly}
)
_FROM_PTX = ("math.", "arith.remf", "tt.precise_", "tt.approx_", "tt.extern_elementwise")


class _Step(NamedTuple):
    function: Function
    operands: Sequence[Any]
    results: Sequence[Value]
    has_regions: bool = False


class Executor:
    """`has_f64_seeds` tells whether a function starts from an approximation in f64."""

    def __init__(self, functions: dict[str, list[Block]], device: Device, options: Any) -> None:
        self._functions, self._device, self._options = functions, device, options
        self.has_f64_seeds = False
        blocks = [block for body in functions.values() for block in all_blocks(body)]
        self._steps = {block: [self._step(op) for op in block.ops[:-1]] for block in blocks}

    def call(self, body: list[Block], arguments: Sequence[Any], program: Program) -> Running:
        return self._region(body, arguments, {Program: program})

    def _step(self, op: Op) -> _Step:
        name, operands = op.name, op.operands
        control: dict[str, Function] = {
            "scf.for": self._for,
            "scf.if": self._if,
            "scf.while": self._while,
            "tt.atomic_poll": lambda op, values, *x: _accesses.poll(op, values[Program], *x),
            "tt.call": self._call,
            "tt.reduce": self._combining,
            "tt.scan": self._combining,
            "tt.map_elementwise": self._map,
        }
        if name in control:
            return _Step(partial(control[name], op), operands, op.results, True)
        if name in _WITH_PROGRAM:
            return _Step(_WITH_PROGRAM[name](op), [Program, *operands], op.results)
        if name in _dot.BUILDERS:
            return _Step(_dot.BUILDERS[name](op, self._device), [Program, *operands], op.results)
        return _Step(self._function(op), operands, op.results)

    def _function(self, op: Op) -> Function:
        if op.name in _FUNCTIONS:
            return _FUNCTIONS[op.name]
        if op.name in _elementwise.BUILDERS:
            return _elementwise.BUILDERS[op.name](op)
        if op.name.startswith(_FROM_PTX):
            ptx = ptx_of(op, target_of(self._device), self._options)
            self.has_f64_seeds |= bool(re.search(r"\.approx(\.ftz)?\.f64", ptx))
            return _ptx.library_function(op, ptx)
        raise Unsupported(f"{op.place}: Triton's operation {op.name} is not emulated")

    def _region(self, blocks: list[Block], arguments: Sequence[Any], values: Values) -> Running:
        block = blocks[0]
        while True:
            values.update(zip(block.arguments, arguments, strict=True))
            for function, operands, results, has_regions in self._steps[block]:
                given = [values[each] for each in operands]
                if has_regions:
                    values.update(zip(results, (yield from function(values, *given)), strict=True))
                elif len(results) == 1:
                    values[results[0]] = function(*given)
                else:
                    values.update(zip(results, function(*given) or (), strict=True))
            last = block.ops[-1]
            arguments = [values[each] for each in last.operands]
            if not last.name.startswith("cf."):
                return arguments
            block, *others = (blocks[int(x)] for x in re.findall(r"\^bb(\d+)", last.text))
            if others:
                test, split = arguments[0], 1 + len(block.arguments)
                block, arguments = (
                    (block, arguments[1:split]) if test else (others[0], arguments[split:])
                )

    def _for(
        self, op: Op, values: Values, start: Any, stop: Any, step: Any, *first: Any
    ) -> Running:
        carried: Sequence[Any] = first
        if start >= stop:  # Triton reverses a loop only if its negative step is a constant.
            return carried
        if step <= 0:
            raise RuntimeError(f"{values[Program].launch.name} hangs: a loop's step is {step}")
        for index in range(int(start), int(stop), int(step)):
            arguments = start.dtype.type(index), *carried
            carried = yield from self._region(op.regions[0], arguments, values)
        return carried

    def _if(self, op: Op, values: Values, test: Any) -> Running:
        if test.size == 1:
            taken = op.regions[0 if test else 1]
            return (yield from self._region(taken, (), values)) if taken else ()
        # A function that combines or maps elements runs on whole blocks, so it takes both ways.
        if_true = yield from self._region(op.regions[0], (), values)
        if_false = (yield from self._region(op.regions[1], (), values)) if op.results else ()
        return [np.where(test, a, b) for a, b in zip(if_true, if_false, strict=True)]

    def _while(self, op: Op, values: Values, *first: Any) -> Running:
        polls = any(map(_may_poll, all_ops([*op.regions[0], *op.regions[1]])))
        carried: Sequence[Any] = first
        while True:
            goes_on, *results = yield from self._region(op.regions[0], carried, values)
            if not goes_on:
                return results
            before, carried = carried, (yield from self._region(op.regions[1], results, values))
            pairs = zip(before, carried, strict=True)
            is_stuck = all(x is y or np.array_equal(x, y) for x, y in pairs)
            if polls or is_stuck:
                yield is_stuck

    def _call(self, op: Op, values: Values, *arguments: Any) -> Running:
        body = self._functions[op.find(r'@"?((?<=")[^"]*|[^(]*)')]
        return self.call(body, arguments, values[Program])

    def _combining(self, op: Op, values: Values, *operands: Any) -> Running:
        def combine(left: Sequence[Any], right: Sequence[Any]) -> Sequence[Any]:
            results = _finished(self._region(op.regions[0], [*left, *right], values))
            return [_elementwise.whole(each, right[0].shape) for each in results]

        yield from ()
        if op.name == "tt.scan":
            return _reductions.scan(op, combine, operands)
        return _reductions.reduce(op, combine, operands, target_of(self._device).arch)

    def _map(self, op: Op, values: Values, *operands: Any) -> Running:
        """The function may branch and loop, so it gets one pack of elements at a time."""
        shape, pack = op.results[0].shape, op.number("pack")
        packs = [_elementwise.whole(each, shape).reshape(-1, pack) for each in operands]
        rows = []
        for arguments in zip(*packs, strict=True):
            elements = [element for each in arguments for element in each]
            rows.append((yield from self._region(op.regions[0], elements, values)))
        starts = range(0, pack * len(op.results), pack)
        return [np.array([row[at : at + pack] for row in rows]).reshape(shape) for at in starts]


def _may_poll(op: Op) -> bool:
    is_atomic = op.name.startswith(("tt.atomic", "tt.call"))
    return is_atomic or bool(op.find(r"(isVolatile = true|pure = false)"))


def _finished(running: Running) -> Any:
    while True:
        try:
            next(running)
        except StopIteration as stop:
            return stop.value
