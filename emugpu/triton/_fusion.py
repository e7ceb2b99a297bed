"""Contracts multiplications and additions into FMAs, where LLVM and then ptxas do."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

from emugpu.triton._ir import Block, Op, Value, all_blocks, all_ops

_SUMS = ("arith.addf", "arith.subf")
_IN_REGISTERS = ("tt.splat", "tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.trans")
_KEEP_VALUES = (*_IN_REGISTERS, "arith.negf", "ttg.convert_layout")
_FROM_LIBDEVICE = ("tt.extern_elementwise", "math.log", "math.sin", "math.cos", "math.erf")
_PRODUCTS = ("arith.mulf", "div.product", *_FROM_LIBDEVICE)
_MAY_ADD = (*_SUMS, *_FROM_LIBDEVICE, "scf.")
_MANY = 20  # stands for the length of a library function, or for the uses of a broadcast value


def rewrite(body: list[Block], options: Any) -> bool:
    """Expand divisions, and contract if the options allow. Returns whether the GPU may."""
    for block in all_blocks(body):
        block.ops = [part for op in block.ops for part in _expanded(op)]
    users: dict[Value, list[Op]] = defaultdict(list)
    for op in all_ops(body):
        for operand in op.operands:
            users[operand].append(op)
    if not options.enable_fp_fusion:
        return False
    products = [op.results[0] for op in all_ops(body) if op.name.startswith(_PRODUCTS)]
    for block in list(all_blocks(body)):
        _Contraction(block, users, 32 * options.num_warps).run()
    return any(_may_be_added(each, users) for each in products)


def _may_be_added(value: Value, users: dict[Value, list[Op]]) -> bool:
    """The compilers unroll loops and inline functions, so they see more sums than one block has."""
    return any(
        _may_be_added(op.results[0], users)
        if op.name in _KEEP_VALUES
        else op.name.startswith(_MAY_ADD) or adds_elements(op)
        for op in users[value]
    )


def adds_elements(op: Op) -> bool:
    """Whether it is a reduction or a scan that adds floats."""
    is_combining = op.name in ("tt.reduce", "tt.scan")
    return is_combining and any(each.name in _SUMS for each in all_ops(op.regions[0]))


def _is_plain_sum(op: Op) -> bool:
    return [each.name for each in op.regions[0][0].ops[:-1]] == ["arith.addf"]


def _expanded(op: Op) -> list[Op]:
    """ptxas makes `div.full` a product with a reciprocal, which it folds for a constant."""
    if op.name != "arith.divf" or op.results[0].element != "f32":
        return [op]
    divisor, type_ = op.operands[1], op.results[0].type
    is_constant = divisor.producer and divisor.producer.name == "arith.constant"
    dividend = Op("div.dividend", op.operands, [Value(type_)])
    inverse = Op("div.inverse" if is_constant else "div.reciprocal", [divisor], [Value(type_)])
    return [dividend, inverse, Op("div.product", dividend.results + inverse.results, op.results)]


class _Contraction:
    """The rewriting of one basic block. Neither compiler contracts across blocks."""

    def __init__(self, block: Block, users: dict[Value, list[Op]], threads: int) -> None:
        self._block, self._users, self._threads = block, users, threads
        self._effects = 0
        self._done: list[Op] = []
        self._ranks: dict[Value, int] = {}

    def run(self) -> None:
        for op in self._block.ops:
            self._ranks |= dict.fromkeys(op.results, self._rank(op))
            self._done.append(self._fused(op) or op)
        self._block.ops = self._done

    def _rank(self, op: Op) -> int:
        """As in LLVM's reassociation: the depth of arithmetic, on top of a count of accesses."""
        deepest = max((self._ranks.get(each, 0) for each in op.operands), default=0)
        if op.name in _IN_REGISTERS:
            return deepest
        if op.name.startswith(
            ("arith.", "div.", "math.fma", "math.abs", "tt.addptr", "tt.bitcast")
        ):
            return deepest + 1
        if op.name.startswith(("math.", "tt.extern", "tt.mulhiui")):
            return deepest + _MANY
        size = sum(math.prod(x.shape) * x.dtype.itemsize for x in op.results)
        self._effects += max(1, size // (16 * self._threads))
        return self._effects

    def _only_adds(self, value: Value) -> bool:
        return all(
            self._only_adds(op.results[0]) if op.name in _IN_REGISTERS else op.name in _SUMS
            for op in self._users[value]
        )

    def _fused(self, op: Op) -> Op | None:
        if (
            op.name in ("tt.reduce", "tt.scan")
            and _is_plain_sum(op)
            and self._product(op.operands[0])
        ):
            return replace(op, operands=[*op.operands, *self._factors(op.operands[0])])
        if op.name not in _SUMS:
            return None
        products = {x: found for x in (0, 1) if (found := self._product(op.operands[x]))}
        if not products:
            return None

        def preference(side: int) -> tuple[bool, int, int]:
            product, value = products[side], op.operands[side]
            uses = len(self._users[product.results[0]]) + _MANY * (value.producer is not product)
            # LLVM puts the operand of lower rank first in a sum, and takes the first on a tie.
            return product.name != "arith.mulf", uses, self._ranks[value] * (op.name == _SUMS[0])

        side = min(products, key=preference)
        operands = [*self._factors(op.operands[side]), op.operands[1 - side]]
        if op.name == "arith.subf":
            negated = 0 if side else 2
            operands[negated] = self._emit(Op("arith.negf", [], [Value("")]), operands[negated])
        return Op("math.fma", operands, op.results)

    def _product(self, value: Value) -> Op | None:
        """The multiplication that gave `value` in the same thread, if it may be contracted."""
        op = value.producer
        if op is None or value not in self._ranks:
            return None
        if op.name in (*_IN_REGISTERS, "arith.negf"):
            return self._product(op.operands[0])
        if op.name == "div.product":  # ptxas contracts only a product that can then be dropped.
            return op if self._only_adds(value) else None
        return op if op.name == "arith.mulf" else None

    def _factors(self, value: Value) -> list[Value]:
        op = value.producer
        assert op is not None
        if len(op.operands) == 2:
            return op.operands
        a, b = self._factors(op.operands[0])
        return [self._emit(op, a), b if op.name == "arith.negf" else self._emit(op, b)]

    def _emit(self, like: Op, operand: Value) -> Value:
        type_ = operand.type if like.name == "arith.negf" else like.results[0].type
        self._done.append(Op(like.name, [operand], [Value(type_)], like.text))
        return self._done[-1].results[0]
