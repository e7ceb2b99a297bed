"""Replaces the arithmetic of Triton's interpreter, and mimics the compiler's fusions.

The interpreter has one builder object and no hook to replace it, so `emulate` swaps its class.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any
from unittest.mock import patch

import numpy as np
import triton
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from emugpu.devices.device import Device
from emugpu.float_mode import in_default_float_mode
from emugpu.triton._dot import NEVER_PROMOTED, dot
from emugpu.triton._numbers import (
    STORED_AS_INTEGERS,
    TYPES,
    fused_multiply_add,
    stored,
    type_name,
    values_of,
)


class _LazyDot(TensorHandle):  # type: ignore[misc]
    """A `tl.dot` result, computed on first use so that a later add can become its accumulator."""

    def __init__(self, add_to: Callable[[Any], Any], start: Any) -> None:
        self.add_to, self._start, self.dtype = (
            add_to,
            start.data,
            start.dtype.scalar,
        )
        self.attr: dict[str, Any] = {}
        self.may_fuse = False

    @cached_property
    def data(self) -> Any:
        self.may_fuse = False  # the compiler fuses only a result that has no other use
        return self.add_to(self._start)


class _Builder(interpreter.InterpreterBuilder):  # type: ignore[misc]
    device: Device

    def create_dot(self, a: Any, b: Any, c: Any, precision: Any, max_imprecise: int) -> Any:
        if type_name(a) not in TYPES or type_name(b) not in TYPES:
            return super().create_dot(a, b, c, precision, max_imprecise)
        rules = {"precision": precision.name, "max_imprecise": max_imprecise}
        sums = _LazyDot(partial(dot, values_of(a), values_of(b), **rules, device=self.device), c)
        sums.may_fuse = max_imprecise == 0
        return sums

    def create_dot_scaled(self, *arguments: Any) -> Any:
        warnings.warn("tl.dot_scaled keeps the interpreter's own arithmetic", stacklevel=1)
        return super().create_dot_scaled(*arguments)

    def create_fadd(self, left: Any, right: Any) -> Any:
        pairs = (right, left), (left, right)
        for sums, other in pairs:
            if isinstance(sums, _LazyDot) and sums.may_fuse:
                return _LazyDot(sums.add_to, other)
        for product, other in reversed(pairs):
            if operands := product.attr.get("operands"):
                return TensorHandle(fused_multiply_add(operands, other.data), other.dtype.scalar)
        return self.binary_op(left, right, np.add)

    def create_fsub(self, left: Any, right: Any) -> Any:
        if operands := left.attr.get("operands"):
            return TensorHandle(fused_multiply_add(operands, -right.data), left.dtype.scalar)
        return self.binary_op(left, right, np.subtract)

    def create_fmul(self, left: Any, right: Any) -> Any:
        """Keep the operands of a scaled `tl.dot`: the compiler fuses a later add into an FMA."""
        product = self.binary_op(left, right, np.multiply)
        has_dot = any(
            isinstance(each, _LazyDot) or "operands" in each.attr for each in (left, right)
        )
        if has_dot and type_name(product) == "fp32":
            product.attr["operands"] = left.data, right.data
        return product

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        name = type_name(z)
        if name == "fp32":
            return TensorHandle(fused_multiply_add((x.data, y.data), z.data), z.dtype.scalar)
        if name not in TYPES:
            return super().create_fma(x, y, z)
        exact = values_of(x).astype(np.float64) * values_of(y).astype(np.float64) + values_of(z)
        return TensorHandle(stored(exact, name), z.dtype.scalar)

    def binary_op(self, left: Any, right: Any, op: Any) -> Any:
        if type_name(left) not in STORED_AS_INTEGERS:
            return super().binary_op(left, right, op)
        return _in_f32(op, left, right)

    def unary_op(self, operand: Any, op: Any) -> Any:
        if type_name(operand) not in STORED_AS_INTEGERS:
            return super().unary_op(operand, op)
        return _in_f32(op, operand)

    def cast_impl(self, source: Any, to: Any) -> Any:
        if to.scalar.name in STORED_AS_INTEGERS:
            return TensorHandle(stored(values_of(source), to.scalar.name), to.scalar)
        if type_name(source) in STORED_AS_INTEGERS:
            source = TensorHandle(values_of(source).astype(np.float32), triton.language.float32)
        return super().cast_impl(source, to)

    def create_fp_to_fp(self, source: Any, to: Any, rounding: Any) -> Any:
        if type_name(source) not in (*TYPES, "fp64") or to.scalar.name not in TYPES:
            return super().create_fp_to_fp(source, to, rounding)
        towards_zero = getattr(rounding, "name", None) == "RTZ"
        return TensorHandle(stored(values_of(source), to.scalar.name, towards_zero), to.scalar)

    def get_bf16(self, value: float) -> Any:
        return TensorHandle(stored(np.array([value]), "bf16"), triton.language.bfloat16)


class _Semantic(type(interpreter.interpreter_semantic)):  # type: ignore[misc]
    def dot(self, left: Any, right: Any, acc: Any, *options: Any, **named: Any) -> Any:
        result = super().dot(left, right, acc, *options, **named)
        if acc is not None and isinstance(result.handle, _LazyDot):
            # Evaluate at once, or a loop of n steps would end in a recursion n levels deep.
            result.handle.data  # noqa: B018
        return result


class _Reductions(interpreter.ReduceOps):  # type: ignore[misc]
    def sum(self, block: Any) -> Any:
        if type_name(block.handle) not in STORED_AS_INTEGERS:
            return super().sum(block)
        total = _in_f32(partial(np.sum, axis=self.axis, keepdims=self.keep_dims), block.handle)
        return self.to_tensor(total.data, block.dtype)


def _in_f32(op: Any, *operands: Any) -> Any:
    result = np.asarray(op(*(values_of(each).astype(np.float32) for each in operands)))
    if result.dtype == np.bool_:
        return TensorHandle(result, triton.language.int1)
    return TensorHandle(stored(result, type_name(operands[0])), operands[0].dtype.scalar)


def is_interpreting() -> bool:
    is_library_interpreted = isinstance(triton.language.zeros, interpreter.InterpretedFunction)
    return is_library_interpreted and bool(triton.knobs.runtime.interpret)


@contextmanager
def replacing_arithmetic(device: Device) -> Iterator[None]:
    builder = interpreter.interpreter_builder
    max_imprecise = NEVER_PROMOTED if device.unit == "hopper" else 0
    options = replace(builder.options, max_num_imprecise_acc_default=max_imprecise)
    with ExitStack() as undo:
        for target, class_ in ((builder, _Builder), (interpreter.interpreter_semantic, _Semantic)):
            undo.callback(setattr, target, "__class__", type(target))
            target.__class__ = class_
        undo.enter_context(patch.multiple(builder, create=True, device=device, options=options))
        undo.enter_context(patch.object(interpreter, "ReduceOps", _Reductions))
        launch = in_default_float_mode(interpreter.GridExecutor.__call__)
        undo.enter_context(patch.object(interpreter.GridExecutor, "__call__", launch))
        yield
