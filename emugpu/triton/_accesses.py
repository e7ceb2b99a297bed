"""Loads, stores and atomics, through pointers and through tensor descriptors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emugpu.triton._elementwise import Function, whole
from emugpu.triton._ir import Op
from emugpu.triton._launch import Launch, Program
from emugpu.triton._memory import address_space
from emugpu.triton._numbers import flushed, larger, smaller, unsigned


class Descriptor(NamedTuple):
    base: int
    shape: Sequence[int]
    strides: Sequence[int]
    pads_with_nan: bool
    rounds_to_tf32: bool = False


_UPDATES: dict[str, Function] = {
    "add": np.add,
    "fadd": lambda old, new: flushed(flushed(old) + flushed(new)),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "max": lambda old, new: np.maximum(old, new) if old.dtype.kind in "iu" else larger(old, new),
    "min": lambda old, new: np.minimum(old, new) if old.dtype.kind in "iu" else smaller(old, new),
    "umax": lambda old, new: np.maximum(unsigned(old), unsigned(new)).view(old.dtype),
    "umin": lambda old, new: np.minimum(unsigned(old), unsigned(new)).view(old.dtype),
    "exch": lambda _, new: new,
    "cas": lambda old, expected, new: np.where(unsigned(old) == unsigned(expected), new, old),
}


def _read(op: Op, program: Program, addresses: Any, mask: Any = np.True_, other: Any = 0) -> Any:
    dtype, memory = op.results[0].dtype, program.launch.memory
    if mask.all():
        return memory.load(addresses, dtype, op.place)
    addresses, mask, other = np.broadcast_arrays(addresses, mask, other)
    values = other.astype(dtype)
    values[mask] = memory.load(addresses[mask], dtype, op.place)
    return values


def _write(op: Op, program: Program, addresses: Any, values: Any, mask: Any = np.True_) -> None:
    if mask.all():
        addresses, values = np.broadcast_arrays(addresses, values)
        program.launch.memory.store(addresses, values, op.place)
    else:
        addresses, values, mask = np.broadcast_arrays(addresses, values, mask)
        program.launch.memory.store(addresses[mask], values[mask], op.place)


def _update(op: Op, launch: Launch, addresses: Any, operands: Sequence[Any], mask: Any) -> Any:
    """Apply an atomic to each address in the launch's order, and return the old values."""
    update, dtype = _UPDATES[_kind(op)], operands[0].dtype
    active = np.flatnonzero(whole(mask, addresses.shape))
    active = active[launch.order(len(active))]
    indices = launch.memory.indices(addresses.ravel()[active], dtype, op.place)
    operands = [whole(each, addresses.shape).ravel() for each in operands]
    by_address = np.argsort(indices, kind="stable")
    active, indices = active[by_address], indices[by_address]
    turns = np.arange(len(indices)) - np.searchsorted(indices, indices)
    found, memory = np.zeros(addresses.size, dtype), address_space(dtype)
    for turn in range(turns.max(initial=-1) + 1):
        lanes, at = active[turns == turn], indices[turns == turn]
        old = found[lanes] = memory[at]
        new = memory[at] = update(old, *(each[lanes] for each in operands))
        launch.memory.changes += old.tobytes() != new.tobytes()
    return found.reshape(addresses.shape)


def _kind(op: Op) -> str:
    kind = "cas" if op.name == "tt.atomic_cas" else op.find(r"(\w+),")
    return "fadd" if kind == "add" and op.operands[0].pointee.kind not in "iu" else kind


def races(ops: Sequence[Op]) -> bool:
    """Whether an atomic makes the kernel's results depend on the order in which programs run."""
    used = {operand for op in ops for operand in op.operands}
    return any(
        _kind(op) in ("fadd", "exch", "cas") or not used.isdisjoint(op.results)
        for op in ops
        if op.name in ("tt.atomic_rmw", "tt.atomic_cas", "tt.descriptor_reduce")
    )


def _atomic(op: Op) -> Function:
    def atomic(program: Program, addresses: Any, *rest: Any) -> Any:
        count = 2 if op.name == "tt.atomic_cas" else 1
        addresses, mask = whole(addresses, op.results[0].shape), (*rest, np.True_)[count]
        return _update(op, program.launch, addresses, rest[:count], mask)

    return atomic


def poll(op: Op, program: Program, addresses: Any, expected: Any, *timeout: Any) -> Any:
    """Yields until memory has the expected values. A timeout lasts one turn of the others."""
    for turn in itertools.count():
        found = program.launch.memory.load(addresses, expected.dtype, op.place) == expected
        if found.all() or (timeout and turn):
            return [found]
        yield not timeout


def _make_descriptor(op: Op) -> Function:
    rank, pads_with_nan = len(op.operands) // 2, op.number("padding") == 2
    return lambda _, base, *sizes: Descriptor(base, sizes[:rank], sizes[rank:], pads_with_nan)


def _tile(op: Op, descriptor: Descriptor, offsets: Sequence[Any], shape: Any) -> tuple[Any, Any]:
    """The addresses of a block, and which are inside the tensor. An offset may list rows."""
    lines = [x + np.arange(size) for x, size in zip(offsets, op.operands[0].shape, strict=True)]
    addresses, mask, size = np.int64(descriptor.base), np.True_, op.operands[0].pointee.itemsize
    for at, length, stride in zip(np.ix_(*lines), *descriptor[1:3], strict=True):
        addresses, mask = addresses + at * (int(stride) * size), mask & (at >= 0) & (at < length)
    return addresses.reshape(shape), mask.reshape(shape)


def _load_tile(op: Op) -> Function:
    result, is_gather = op.results[0], op.name == "tt.descriptor_gather"

    def load(program: Program, descriptor: Descriptor, *offsets: Any) -> Any:
        if is_gather:
            offsets = whole(offsets[0], result.shape[:1]), offsets[1]
        tile = _tile(op, descriptor, offsets, result.shape)
        values = _read(op, program, *tile, np.nan if descriptor.pads_with_nan else 0)
        if not descriptor.rounds_to_tf32:
            return values
        bits = unsigned(values)
        nearest = ((bits + 0xFFF + (bits >> 13 & 1)) & 0xFFFFE000).view(values.dtype)
        return np.where(np.isnan(values), values, nearest)

    return load


def _store_tile(op: Op) -> Function:
    def store(program: Program, descriptor: Descriptor, values: Any, *offsets: Any) -> None:
        shape = op.operands[1].shape
        if op.name == "tt.descriptor_scatter":
            shape = op.operands[3].shape
            values, offsets = offsets[1], (whole(values, shape[:1]), offsets[0])
        addresses, mask = _tile(op, descriptor, offsets, shape)
        if op.name == "tt.descriptor_reduce":
            _update(op, program.launch, addresses, [values.view(op.operands[0].pointee)], mask)
        else:
            _write(op, program, addresses, values, mask)

    return store


BUILDERS: dict[str, Callable[[Op], Function]] = {
    **dict.fromkeys(("tt.load", "tt.atomic_load"), lambda op: partial(_read, op)),
    **dict.fromkeys(("tt.store", "tt.atomic_store"), lambda op: partial(_write, op)),
    **dict.fromkeys(("tt.atomic_rmw", "tt.atomic_cas"), _atomic),
    "tt.make_tensor_descriptor": _make_descriptor,
    **dict.fromkeys(("tt.descriptor_load", "tt.descriptor_gather"), _load_tile),
    **{f"tt.descriptor_{name}": _store_tile for name in ("store", "scatter", "reduce")},
}
"""Their functions take the running program first."""
