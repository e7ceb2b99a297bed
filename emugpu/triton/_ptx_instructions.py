"""What PTX's arithmetic instructions compute, on arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from emugpu.triton import _numbers as numbers
from emugpu.triton._elementwise import ORDERS, Function, compare_floats
from emugpu.triton._numbers import F32, F64, flushed, fma, rounded, step, unsigned

TYPES: dict[str, np.dtype[Any]] = {
    **{f"{x}{8 * n}": np.dtype(f"{y}{n}") for x, y in ("bu", "uu", "si") for n in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "pred": np.dtype(np.bool_),
    "tf32": F32,
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
}
_U32, _PREDICATE = TYPES["u32"], TYPES["pred"]
_PAIRS = {"f16x2": "u32", "bf16x2": "u32", "e4m3x2": "u16", "e5m2x2": "u16", "e2m1x2": "u8"}
_TO_INTEGER = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_UNSIGNED_ORDERS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_CLASSES = {"finite": np.isfinite, "infinite": np.isinf, "notanumber": np.isnan}
_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


class Instruction(NamedTuple):
    """If it `carries`, its function also takes the carry flag first, and returns it last."""

    function: Function
    sources: Sequence[np.dtype[Any]]
    carries: bool = False


@cache
def decode(opcode: str) -> Instruction | None:
    name, *suffixes = opcode.split(".")
    types = [each for each in suffixes if each in TYPES or each in _PAIRS]
    flags = frozenset(suffixes).difference(types)
    if not types:
        return None
    if name == "cvt":
        return _conversion(types[0], types[1], flags)
    dtype = TYPES[types[0].removesuffix("x2")]
    if name in ("mov", "cvta"):
        return Instruction(lambda a: a, [dtype])
    if name == "selp":
        return Instruction(lambda a, b, test: np.where(test, a, b), [dtype, dtype, _PREDICATE])
    if "cc" in flags or name in ("addc", "subc", "madc"):
        return Instruction(partial(_with_carry, name, "hi" in flags), [dtype] * 3, carries=True)
    if name == "testp":
        return Instruction(_CLASSES[suffixes[0]], [dtype]) if suffixes[0] in _CLASSES else None
    if name == "setp":
        return _comparison(suffixes, dtype)
    if dtype.kind in "biu":
        return _integer(name, flags, dtype)
    if not (core := _float(name, flags, dtype)):
        return None
    function = _modified(core, flags)
    if types[0] not in _PAIRS:
        return Instruction(function, [dtype] * 3)

    def on_pairs(*words: Any) -> Any:
        return function(*(x[:, None].copy().view(dtype) for x in words)).view(_U32).ravel()

    return Instruction(on_pairs, [_U32] * 3)


def _modified(core: Function, flags: frozenset[str]) -> Function:
    def function(*sources: Any) -> Any:
        result = flushed(core(*map(flushed, sources))) if "ftz" in flags else core(*sources)
        zero = np.zeros(1, result.dtype)
        if "sat" in flags:
            return np.fmin(numbers.larger(result, zero), np.ones_like(zero))
        return np.maximum(result, zero) if "relu" in flags else result

    return function


def _mode(flags: frozenset[str]) -> str:
    return next((each for each in ("rz", "rm", "rp") if each in flags), "rn")


def _float(name: str, flags: frozenset[str], dtype: np.dtype[Any]) -> Function | None:
    if flags & {"approx", "full"}:
        return _approximation(name, flags, dtype)
    mode, one = _mode(flags), np.ones(1, dtype)
    extreme = np.maximum if "NaN" in flags else np.fmax
    functions: dict[str, Function] = {
        "add": np.add if mode == "rn" else lambda a, b: fma(a, one, b, mode),
        "sub": np.subtract if mode == "rn" else lambda a, b: fma(b, -one, a, mode),
        "mul": np.multiply if mode == "rn" else lambda a, b: fma(a, b, -(one - one), mode),
        "fma": partial(fma, mode=mode),
        "mad": partial(fma, mode=mode),
        "neg": np.negative,
        "abs": np.abs,
        "copysign": lambda a, b: np.copysign(b, a),
    }
    if "xorsign" not in flags:
        functions["max"] = partial(numbers.larger, of=extreme)
        functions["min"] = partial(numbers.smaller, of=extreme)
    if dtype != F64 or mode == "rn":
        functions["div"] = lambda a, b: rounded(a.astype(F64) / b, dtype, mode)
        functions["rcp"] = lambda a: rounded(1 / a.astype(F64), dtype, mode)
        functions["sqrt"] = lambda a: rounded(np.sqrt(a.astype(F64)), dtype, mode)
    return functions.get(name)


def _approximation(name: str, flags: frozenset[str], dtype: np.dtype[Any]) -> Function | None:
    """The special-function unit flushes subnormals. Without `.ftz`, ptxas scales around it."""
    if dtype == F64:  # These seeds of Newton's method are assumed, and not measured.
        exact: Function = (
            np.reciprocal if name == "rcp" else lambda a: F64.type(1 / np.sqrt(np.longdouble(a)))
        )
        kept = np.uint64(0xFFFFFFFF00000000 if "ftz" in flags else 2**64 - 1)
        return lambda a: (unsigned(exact((unsigned(a) & kept).view(F64))) & kept).view(F64)

    def scale(a: Any, factor: float) -> Any:
        return np.where(np.abs(a) < 2.0**-126, np.float32(factor), np.float32(1))

    def divide(a: Any, b: Any) -> Any:
        by = scale(b, 2**24) if "approx" in flags else numbers.divisor_scale(b)
        return a * by * step("mufu_rcp", b * by)

    functions: dict[str, Function] = {
        **{x: partial(step, f"mufu_{x}") for x in ("sin", "cos", "tanh")},
        "div": divide,
        "ex2": partial(step, "exp2"),
        "rsqrt": partial(step, "rsqrt"),
        "rcp": lambda a: step("mufu_rcp", a * numbers.divisor_scale(a)) * numbers.divisor_scale(a),
        "sqrt": lambda a: step("mufu_sqrt", a * scale(a, 2**24)) * scale(a, 2**-12),
        "lg2": lambda a: step("mufu_lg2", a * scale(a, 2**24)) - (scale(a, 25) - 1),
    }
    return functions.get(name) if dtype == F32 else None


def _comparison(suffixes: list[str], dtype: np.dtype[Any]) -> Instruction:
    order, join = suffixes[0], _LOGIC.get(suffixes[1])
    if dtype.kind in "iu":
        test = ORDERS[_UNSIGNED_ORDERS.get(order, order)]
    else:
        name = {"num": "", "nan": "no"}.get(order, order[:2])
        test = compare_floats(name, order == "nan" or order.endswith("u"))
    test = _modified(test, frozenset(suffixes))
    function = (lambda a, b, c: join(test(a, b), c)) if join else test
    return Instruction(function, [dtype, dtype, _PREDICATE])


def _conversion(to: str, of: str, flags: frozenset[str]) -> Instruction | None:
    target, source = (TYPES[each.removesuffix("x2")] for each in (to, of))
    to_integer = next((_TO_INTEGER[each] for each in flags if each in _TO_INTEGER), None)
    if "rs" in flags:
        return None

    def convert(values: Any) -> Any:
        if to == "tf32":
            half = {"rz": 0, "rn": 0xFFF + (unsigned(values) >> 13 & 1)}[_mode(flags)]
            cut = (unsigned(values) + (0x1000 if "rna" in flags else half)) & 0xFFFFE000
            return np.where(np.isnan(values), values, cut.view(F32))
        values = to_integer(values) if to_integer else values
        if target.kind not in "iu":
            limit = numbers.largest(target) if "satfinite" in flags else None
            return rounded(
                np.clip(values, -limit, limit) if limit else values, target, _mode(flags)
            )
        return (
            numbers.saturated(values, target)
            if to_integer or "sat" in flags
            else values.astype(target)
        )

    function = _modified(convert, flags - {"sat"} if target.kind in "iu" else flags)
    if to not in _PAIRS:
        return Instruction(function, [source])
    word = TYPES[_PAIRS[to]]

    def join(high: Any, low: Any) -> Any:
        high, low = (unsigned(function(each)).astype(word) for each in (high, low))
        return high << 4 * word.itemsize | low

    def split(pair: Any) -> Any:
        halves = pair >> 4 * pair.itemsize, pair & (1 << 4 * pair.itemsize) - 1
        return join(*(each.astype(f"u{source.itemsize}").view(source) for each in halves))

    return (
        Instruction(split, [TYPES[_PAIRS[of]]]) if of in _PAIRS else Instruction(join, [source] * 2)
    )


def _integer(name: str, flags: frozenset[str], dtype: np.dtype[Any]) -> Instruction | None:
    bits = 8 * dtype.itemsize
    if name in ("mul", "mad"):
        wide = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}") if "wide" in flags else dtype
        times: Function = numbers.high_product if "hi" in flags else np.multiply
        return Instruction(lambda a, b, c=0: times(a.astype(wide), b) + c, [dtype, dtype, wide])

    def amount(n: Any) -> Any:
        return np.minimum(n, bits).astype(dtype)

    def digits(a: Any) -> Any:
        return unsigned(a)[:, None] >> np.arange(bits, dtype=unsigned(a).dtype) & 1

    def field(start: Any, length: Any) -> Any:
        return ~(~np.zeros(1, dtype) << amount(length & 255)) << amount(start & 255)

    def extract(a: Any, start: Any, length: Any) -> Any:
        spare = bits - amount(length & 255)
        return a >> amount(start & 255) << spare >> spare

    def funnel(low: Any, high: Any, n: Any) -> Any:
        n, pair = n & 31 if "wrap" in flags else amount(n), high.astype("u8") << 32 | low
        return (pair << n >> 32 if "l" in flags else pair >> n).astype(dtype)

    shifts: dict[str, Function] = {
        "shl": lambda a, n: a << amount(n),
        "shr": lambda a, n: a >> amount(n),
        "bfe": extract,
    }
    if name in shifts:
        return Instruction(shifts[name], [dtype, _U32, _U32])
    functions: dict[str, Function] = {
        **_LOGIC,
        "not": np.invert,
        "add": np.add,
        "sub": np.subtract,
        "neg": np.negative,
        "abs": np.abs,
        "min": np.minimum,
        "max": np.maximum,
        "div": partial(numbers.divided, numbers.truncated_quotient),
        "rem": partial(numbers.divided, np.fmod),
        "popc": lambda a: digits(a).sum(1, _U32),
        "clz": lambda a: (digits(a)[:, ::-1].cumsum(1) == 0).sum(1, _U32),
        "brev": lambda a: (digits(a)[:, ::-1] << np.arange(bits, dtype=dtype)).sum(1, dtype),
        "bfi": lambda a, b, at, n: b & ~field(at, n) | a << amount(at & 255) & field(at, n),
        "shf": funnel,
        "lop3": _look_up,
        **({} if flags else {"prmt": _permute}),
    }
    return (
        Instruction(functions[name], [dtype] * 4)
        if name in functions and "sat" not in flags
        else None
    )


def _with_carry(name: str, takes_high: bool, carry: Any, *sources: Any) -> tuple[Any, Any]:
    if name.startswith("mad"):
        a, b, c = sources
        sources = numbers.high_product(a, b) if takes_high else a * b, c
    (a, b), carry = map(unsigned, sources), carry & name.endswith("c")
    if name.startswith("sub"):
        return a - b - carry, (a < b) | (a - b < carry)
    return a + b + carry, (a + b < a) | (a + b + carry < a + b)


def _look_up(a: Any, b: Any, c: Any, table: Any) -> Any:
    rows = (n for n in range(8) if table[0] >> n & 1)
    terms = ((a if n & 4 else ~a) & (b if n & 2 else ~b) & (c if n & 1 else ~c) for n in rows)
    return reduce(np.bitwise_or, terms, np.zeros_like(a))


def _permute(low: Any, high: Any, selectors: Any) -> Any:
    pair, result = high.astype("u8") << 32 | low, np.zeros(1, _U32)
    for place in range(4):
        selector = selectors >> 4 * place
        byte = (pair >> 8 * (selector & 7) & 255).astype(_U32)
        result = result | np.where(selector & 8, (byte >> 7) * 255, byte) << 8 * place
    return result
