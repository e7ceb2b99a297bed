"""Orders of summation that were found on real hardware, as a device file holds them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, fields
from typing import Any, NamedTuple

from emugpu.devices.fields import as_fields
from emugpu.devices.units import FORMATS, MOST_FRACTION_BITS, Adder
from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import DType
from emugpu.problem.gemm_desc import GemmDesc, is_transposed
from emugpu.problem.post_ops import as_integer
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import span

_SUM_TYPES = ("f32", "f16", "bf16")
MOST_LEVELS = 16
_CHOICES: dict[str, Sequence[object]] = {
    **dict.fromkeys(("src", "weights", "dst"), tuple(map(str, DType))),
    "layout": ("any", "kk", "k-", "-k", "--"),
    "bias": ("none", "last", "after_rounding", "first"),
    "fpmath": ("strict", "tf32", "f16", "bf16", "any"),
    "accumulate": ("strict", "relaxed", "any", "f16"),
    "rounding": ("f32", "tf32", "f16", "bf16"),
    "accumulator": ("f32", "f16", "s32"),
    "factors": (None, *FORMATS),
    "type": _SUM_TYPES,
    "stored_as": _SUM_TYPES,
    "terms": (4, 8, 16, 32),  # the vector kernels take exponents four at a time
    "cut": ("zero", "floor"),
    "entry": ("joint", "late"),
    "final": ("zero", "nearest"),
    "flushes": (False, True),
}
_RANGES = {
    **dict.fromkeys(("m", "k", "n", "batch", "parts", "chunk"), (1, 2**40)),
    "terms": (4, 32),
    "fraction_bits": (8, MOST_FRACTION_BITS),
    "result_bits": (1, 23),
    "least_exponent": (-300, 0),
}


@dataclass(frozen=True)
class Cut:
    """Term h goes to part `(h // chunk) % parts`; without `parts`, each chunk is a part.

    Uneven parts have no `chunk`, and begin `at` the listed terms. Each part's sum is rounded to
    `stored_as`, and the sums are added in order, in `type`.
    """

    chunk: int | None = None
    parts: int | None = None
    at: tuple[int, ...] = ()
    stored_as: str = "f32"
    type: str = "f32"


class Key(NamedTuple):
    """What a call must have in common with an order, its layout apart."""

    src: str
    weights: str
    dst: str
    m: int
    k: int
    n: int
    batch: int
    has_bias: bool
    fpmath: str
    accumulate: str


@dataclass(frozen=True, kw_only=True)
class MeasuredOrder:
    """How one problem is summed. docs/reference/devices.md describes each field."""

    src: str
    weights: str
    dst: str
    m: int
    k: int
    n: int
    batch: int = 1
    layout: str = "any"
    bias: str = "none"
    fpmath: str = "strict"
    accumulate: str = "strict"
    rounding: str = "f32"
    accumulator: str = "f32"
    factors: str | None = None
    adder: Adder | None = None
    cuts: tuple[Cut, ...] = ()

    @property
    def key(self) -> Key:
        sizes, modes = (self.m, self.k, self.n, self.batch), (self.fpmath, self.accumulate)
        return Key(self.src, self.weights, self.dst, *sizes, self.bias != "none", *modes)


def key_of(problem: Problem) -> Key:
    """The key of a call. Modes that cannot change it count as "strict"."""
    gemm, attrs = GemmDesc(problem), problem.attrs
    types = str(gemm.b_type), str(gemm.a_type), str(gemm.c_type)
    fpmath = attrs.fpmath if gemm.b_type == DType.F32 else None
    accumulate = None if attrs.accumulate in ("f32", "s32") else attrs.accumulate
    batch, rows = gemm.batch, gemm.n
    if all(size == 1 for size in problem.weights.shape[:-2]):  # frameworks make this one matrix
        batch, rows = 1, batch * rows
    modes = fpmath or "strict", accumulate or "strict"
    return Key(*types, rows, gemm.k, gemm.m, batch, problem.bias is not None, *modes)


def layout_of(problem: Problem) -> str:
    """For src and then the weights: "k" if neighbours in memory run along k, and "-" if not."""
    gemm = GemmDesc(problem)
    return "k-"[gemm.transb] + "-k"[gemm.transa]


def is_dense(problem: Problem) -> bool:
    """Whether no matrix has gaps and dst is row-major, as in the calls that reveal an order."""
    tensors = problem.src, problem.weights, problem.dst
    return not is_transposed(problem.dst) and all(span(x) <= math.prod(x.shape) for x in tensors)


def as_orders(given: object) -> tuple[MeasuredOrder, ...]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InvalidProblem(f"orders is a {type(given).__name__}; expected a list")
    orders = tuple(as_order(each, f"orders[{index}]") for index, each in enumerate(given))
    firsts: dict[tuple[Key, str], int] = {}
    for index, order in enumerate(orders):
        if (first := firsts.setdefault((order.key, order.layout), index)) != index:
            raise InvalidProblem(
                f"orders[{first}] and orders[{index}] are for the same problem; keep one"
            )
    return orders


def order_json(order: MeasuredOrder) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    found = _changed(order) | {"cuts": [_changed(cut) for cut in order.cuts]}
    return found if order.adder is None else found | {"adder": asdict(order.adder)}


def _changed(record: Any) -> dict[str, Any]:
    values = ((each, getattr(record, each.name)) for each in fields(record))
    return {each.name: value for each, value in values if value != each.default}


def as_order(given: object, owner: str) -> MeasuredOrder:
    read = _checked(given, MeasuredOrder, owner)
    if (read.get("adder") is None) != (read.get("factors") is None):
        raise InvalidProblem(f"{owner} has only one of adder and factors; expected both or neither")
    if read.get("adder") is not None:
        read["adder"] = Adder(**_checked(read["adder"], Adder, f"{owner}.adder"))
    cuts = read.get("cuts", ())
    if not isinstance(cuts, list | tuple) or len(cuts) > MOST_LEVELS:
        raise InvalidProblem(f"{owner}.cuts is {cuts!r}; expected a list of up to {MOST_LEVELS}")
    read["cuts"] = tuple(_cut(cut, f"{owner}.cuts") for cut in cuts)
    order = MeasuredOrder(**read)
    integers = not (DType(order.src).is_float or DType(order.weights).is_float)
    is_plain = order.adder is None and not order.cuts and order.rounding == "f32"
    if order.accumulator == "s32" and not (integers and is_plain):
        raise InvalidProblem(
            f"{owner} sums in s32, which takes integers, and no rounding, adder or cuts"
        )
    return order


def _cut(given: object, owner: str) -> Cut:
    read = _checked(given, Cut, owner)
    at = read.get("at", ())
    if not isinstance(at, list | tuple):
        raise InvalidProblem(f"{owner}.at is {at!r}; expected a list of terms")
    read["at"] = tuple(as_integer(each, f"{owner}.at", 1, 2**40) for each in at)
    cut = Cut(**read)
    if list(cut.at) != sorted(set(cut.at)) or (cut.chunk or cut.parts if cut.at else not cut.chunk):
        raise InvalidProblem(f"{owner} has {given!r}; expected a chunk, or else ascending terms at")
    return cut


def _checked(given: object, record: Any, owner: str) -> dict[str, Any]:
    if isinstance(given, record):
        given = vars(given)
    required = [each.name for each in fields(record) if each.default is MISSING]
    read = as_fields(given, owner, [each.name for each in fields(record)], required)
    for name, value in read.items():
        if name in _RANGES and not (name in ("parts", "chunk") and value is None):
            read[name] = as_integer(value, f"{owner}.{name}", *_RANGES[name])
        if name in _CHOICES:
            read[name] = _choice(value, f"{owner}.{name}", _CHOICES[name])
    return read


def _choice(value: object, field: str, choices: Sequence[object]) -> object:
    """The choice itself, and not what merely equals it, as 1.0 does True."""
    if not isinstance(value, Hashable) or value not in choices:
        raise InvalidProblem(
            f"{field} is {value!r}; expected one of {', '.join(map(str, choices))}"
        )
    return choices[choices.index(value)]
