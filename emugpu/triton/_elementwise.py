"""The operations that only compute: arithmetic, conversions and changes of shape.

A block has its type's rank, but an axis along which it is constant may have length 1. Integers are
held as signed, and pointers as addresses.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from emugpu.triton import _numbers as numbers
from emugpu.triton._ir import Op
from emugpu.triton._numbers import F32, larger, rounded, smaller, unsigned

Function = Callable[..., Any]

ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}

_SIGNED: dict[str, Function] = {
    "addi": np.add, "subi": np.subtract, "muli": np.multiply, "remsi": np.fmod,
    "divsi": numbers.truncated_quotient, "minsi": np.minimum, "maxsi": np.maximum,
    "shrsi": np.right_shift,
}  # fmt: skip
_UNSIGNED = {
    "divui": np.floor_divide, "remui": np.fmod, "minui": np.minimum, "maxui": np.maximum,
    "shli": np.left_shift, "shrui": np.right_shift,
}  # fmt: skip

FUNCTIONS: dict[str, Function] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.negf": np.negative,
    "arith.maxnumf": larger,
    "arith.minnumf": smaller,
    "arith.maximumf": partial(larger, of=np.maximum),
    "arith.minimumf": partial(smaller, of=np.maximum),
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.select": lambda test, a, b: np.where(test, a, b) if test.ndim else a if test else b,
    "math.absf": np.abs,
    "math.absi": np.abs,
    "math.fma": numbers.fma,
    "tt.mulhiui": lambda a, b: numbers.high_product(unsigned(a), unsigned(b)).view(a.dtype),
    "tt.split": lambda pairs: (pairs[..., 0], pairs[..., -1]),
    "tt.join": lambda a, b: np.stack(np.broadcast_arrays(a, b), -1),
    "tt.unsplat": lambda block: block.reshape(()),
    "div.dividend": lambda a, b: a * numbers.divisor_scale(b),
    "div.reciprocal": lambda b: numbers.step("mufu_rcp", b * numbers.divisor_scale(b)),
    "div.inverse": lambda b: 1 / (b * numbers.divisor_scale(b)),
    "div.product": np.multiply,
    **dict.fromkeys(
        ("tt.broadcast", "tt.int_to_ptr", "tt.ptr_to_int", "ttg.convert_layout"), lambda x: x
    ),
    **dict.fromkeys(("ttg.local_alloc", "ttg.local_load"), lambda x: x),
    **dict.fromkeys(
        ("gpu.barrier", "ttg.barrier", "ttg.local_barrier", "llvm.intr.assume"), lambda *_: None
    ),
    **dict.fromkeys(("tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents"), tuple),
}


def whole(block: Any, shape: tuple[int, ...]) -> Any:
    return block if block.shape == shape else np.broadcast_to(block, shape)


def unpacked_fp4(pairs: Any, axis: int) -> Any:
    """Bytes as two fp4 values each along `axis`, the low half first."""
    codes = np.stack([unsigned(pairs) & 15, unsigned(pairs) >> 4], axis + 1)
    shape = *pairs.shape[:axis], -1, *pairs.shape[axis + 1 :]
    return codes.reshape(shape).view(ml_dtypes.float4_e2m1fn)


def _constant(op: Op) -> Function:
    result, text = op.results[0], op.find(r"^ (?:dense<)?([-+.\w]+)", "0")
    if op.name == "ub.poison":
        value = np.zeros((), result.dtype)
    elif text.startswith("0x"):
        value = np.array(int(text, 16), f"u{result.dtype.itemsize}").view(result.dtype)
    elif result.dtype.kind in "bi":
        value = np.array(int({"true": "1", "false": "0"}.get(text, text))).astype(result.dtype)
    else:
        value = np.array(float(text)).astype(result.dtype)
    return partial(value.reshape, (1,) * len(result.shape))


def _as_signed(values: Any) -> Any:
    return -values.astype(np.int8) if values.dtype == np.bool_ else values


def _integer(op: Op) -> Function:
    name, to = op.name.removeprefix("arith."), op.results[0].dtype
    read, function = (_as_signed, _SIGNED[name]) if name in _SIGNED else (unsigned, _UNSIGNED[name])
    if name.startswith(("div", "rem")):
        function = partial(numbers.divided, function)
    if to == np.bool_:
        return lambda a, b: function(read(a), read(b)) & 1 != 0
    return function if name in _SIGNED else lambda a, b: function(read(a), read(b)).astype(to)


def _compare_integers(op: Op) -> Function:
    predicate = op.find(r"(\w+),")
    order, read = ORDERS[predicate[-2:]], unsigned if predicate[0] == "u" else _as_signed
    return lambda a, b: order(read(a), read(b))


def compare_floats(order: str, if_unordered: bool) -> Function:
    """`order` is a key of `ORDERS`, or else "" for always or "no" for never."""
    test = ORDERS.get(order, lambda *_: not order)
    return lambda a, b: np.where((a != a) | (b != b), if_unordered, test(a, b))


def _compare_floats(op: Op) -> Function:
    predicate = op.find(r"(\w+),")
    return compare_floats(predicate[1:].replace("rd", ""), predicate[0] == "u")


def _cast(op: Op) -> Function:
    name, to = op.name.partition(".")[2], op.results[0].dtype
    read = unsigned if name in ("extui", "uitofp") else _as_signed
    if name == "bitcast":
        return lambda x: np.asarray(x).view(to)
    if name in ("fptosi", "fptoui"):  # `cvt` saturates to 16 bits or more.
        through = f"{'u' if name == 'fptoui' else 'i'}{max(2, to.itemsize)}"
        return lambda x: numbers.saturated(x, through).astype(to)
    if to == np.bool_:
        return lambda x: x & 1 != 0
    if to.kind == "i" or (name.endswith("itofp") and to.itemsize >= 4):
        return lambda x: read(x).astype(to)
    mode = "rz" if op.find(r"rounding = (rtz)") else "rn"
    return lambda x: rounded(read(x), to, mode)


def _clamp(op: Op) -> Function:
    of = np.maximum if op.find(r"propagateNan = (all)") else np.fmax
    return lambda x, low, high: smaller(larger(x, low, of), high, of)


def _add_pointer(op: Op) -> Function:
    size = np.int64(op.results[0].pointee.itemsize)
    return lambda pointers, offsets: pointers + offsets * size


def _reshape(op: Op) -> Function:
    before, after = op.operands[0].shape, op.results[0].shape
    return lambda block: whole(block, before).reshape(after)


def _transpose(op: Op) -> Function:
    order = tuple(map(int, op.find(r"order = array<i32: ([^>]*)>").split(",")))
    return lambda block: block.transpose(order)


def _gather(op: Op) -> Function:
    shape, axis = op.operands[0].shape, op.number("axis")
    return lambda block, at: np.take_along_axis(whole(block, shape), at % shape[axis], axis)


def _histogram(op: Op) -> Function:
    shape, (bins,) = op.operands[0].shape, op.results[0].shape

    def histogram(values: Any, mask: Any = True) -> Any:
        counted = whole(values, shape)[whole(mask & (values >= 0) & (values < bins), shape)]
        return np.bincount(counted, minlength=bins).astype(np.int32)

    return histogram


def _expand_dims(op: Op) -> Function:
    return operator.itemgetter((*[slice(None)] * op.number("axis"), None))


def _widen_fp4(op: Op) -> Function:
    shape, axis, to = op.operands[0].shape, op.number("axis"), op.results[0].dtype
    return lambda pairs: unpacked_fp4(whole(pairs, shape), axis).astype(F32).astype(to)


_CASTS = "extf truncf extsi extui trunci sitofp uitofp fptosi fptoui bitcast"

BUILDERS: dict[str, Callable[[Op], Function]] = {
    **{f"arith.{name}": _integer for name in _SIGNED | _UNSIGNED},
    **{f"arith.{name}": _cast for name in _CASTS.split()},
    **dict.fromkeys(("tt.bitcast", "tt.fp_to_fp"), _cast),
    **dict.fromkeys(("arith.constant", "ub.poison"), _constant),
    **dict.fromkeys(("tt.reshape", "ttg.memdesc_reshape"), _reshape),
    **dict.fromkeys(("tt.trans", "ttg.memdesc_trans"), _transpose),
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    "tt.addptr": _add_pointer,
    "tt.cat": lambda op: lambda *x: np.concatenate([whole(y, op.operands[0].shape) for y in x]),
    "tt.clampf": _clamp,
    "tt.expand_dims": _expand_dims,
    "tt.gather": _gather,
    "tt.histogram": _histogram,
    "tt.make_range": lambda op: partial(np.arange, op.number("start"), op.number("end"), 1, "i4"),
    "tt.splat": lambda op: operator.methodcaller("reshape", (1,) * len(op.results[0].shape)),
    "ttg.fp4_to_fp": _widen_fp4,
}
"""For an operation that depends on its attributes or types, what makes its function."""
