"""Orders of summation that were measured on real hardware, as a device file stores them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, NamedTuple

from emugpu.devices.fields import Between, as_list, as_record, non_defaults
from emugpu.devices.units import FORMATS, Adder
from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import DType
from emugpu.problem.gemm_desc import GemmDesc, is_transposed
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import span

MOST_LEVELS, MOST_BUFFERS = 16, 1024
AMONG_PARTITIONS = ("in_first_partition", "after_first_partition")
"""The places of a bias that is added before the second split-K partition is."""

_Size = Annotated[int, Between(1, 2**40)]
_TypeName = Annotated[str, tuple(map(str, DType))]
_SumType = Annotated[str, ("f32", "f16", "bf16")]


@dataclass(frozen=True)
class SplitKLevel:
    """One level of split-K: k index h goes to partition `(h // chunk) % parts`.

    Without `parts`, each chunk is a partition. Uneven partitions have no `chunk`, and begin `at`
    the listed k indices. Each partial sum is rounded to `stored_as`, and they are added in `type`.
    `buffers` and `last_leads` change the order of those additions, as in a plan's `Level`.
    """

    chunk: _Size | None = None
    parts: _Size | None = None
    at: tuple[_Size, ...] = ()
    stored_as: _SumType = "f32"
    type: _SumType = "f32"
    buffers: Annotated[int, Between(1, MOST_BUFFERS)] = 1
    last_leads: bool = False


class OrderKey(NamedTuple):
    """What a call must match, besides the layout, for a `MeasuredOrder` to apply to it."""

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
    """How a GPU sums one problem. docs/reference/device-files.md describes each field."""

    src: _TypeName
    weights: _TypeName
    dst: _TypeName
    m: _Size
    k: _Size
    n: _Size
    batch: _Size = 1
    layout: Annotated[str, ("any", "kk", "k-", "-k", "--")] = "any"
    bias: Annotated[str, ("none", "last", "after_rounding", "first", *AMONG_PARTITIONS)] = "none"
    fpmath: Annotated[str, ("strict", "tf32", "f16", "bf16", "any")] = "strict"
    accumulate: Annotated[str, ("strict", "relaxed", "any", "f16")] = "strict"
    rounding: Annotated[str, ("f32", "tf32", "f16", "bf16")] = "f32"
    accumulator: Annotated[str, ("f32", "f16", "s32")] = "f32"
    factors: Annotated[str, FORMATS] | None = None
    adder: Adder | None = None
    cuts: Annotated[tuple[SplitKLevel, ...], _as_cuts] = ()
    first_tile: _Size = 1

    @property
    def key(self) -> OrderKey:
        sizes, modes = (self.m, self.k, self.n, self.batch), (self.fpmath, self.accumulate)
        return OrderKey(self.src, self.weights, self.dst, *sizes, self.bias != "none", *modes)


def key_of(problem: Problem) -> OrderKey:
    """The key that finds a call's order. A mode with no effect on the call becomes "strict"."""
    gemm, attrs = GemmDesc(problem), problem.attrs
    types = str(gemm.b_type), str(gemm.a_type), str(gemm.c_type)
    fpmath = attrs.fpmath if gemm.b_type == DType.F32 else None
    accumulate = None if attrs.accumulate in ("f32", "s32") else attrs.accumulate
    batch, rows = gemm.batch, gemm.n
    if all(size == 1 for size in problem.weights.shape[:-2]):  # frameworks run this as one GEMM
        batch, rows = 1, batch * rows
    modes = fpmath or "strict", accumulate or "strict"
    return OrderKey(*types, rows, gemm.k, gemm.m, batch, problem.bias is not None, *modes)


def layout_of(problem: Problem) -> str:
    """Two characters, for src and the weights: "k" if contiguous along k, otherwise "-"."""
    gemm = GemmDesc(problem)
    return "k-"[gemm.transb] + "-k"[gemm.transa]


def is_dense(problem: Problem) -> bool:
    """Whether no matrix is padded and dst is row-major, as in the probe's own calls."""
    tensors = problem.src, problem.weights, problem.dst
    return not is_transposed(problem.dst) and all(span(x) <= math.prod(x.shape) for x in tensors)


def order_json(order: MeasuredOrder) -> dict[str, Any]:
    """The order as a device file stores it, without the fields that have their defaults."""
    found = non_defaults(order) | {"cuts": [non_defaults(cut) for cut in order.cuts]}
    return found if order.adder is None else found | {"adder": asdict(order.adder)}


class LastOrderWins(list[Any]):
    """A list of orders in which a later one replaces an earlier one for the same problem."""


def as_orders(given: object, field: str) -> tuple[MeasuredOrder, ...]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InvalidProblem(f"{field} is a {type(given).__name__}; expected a list")
    found: dict[tuple[OrderKey, str], tuple[str, MeasuredOrder]] = {}
    for index, each in enumerate(given):
        name = f"{field}[{index}]"
        order = _as_order(each, name)
        problem = order.key, order.layout
        if problem in found and not isinstance(given, LastOrderWins):
            earlier, _ = found[problem]
            raise InvalidProblem(f"{earlier} and {name} are for the same problem; keep one")
        found[problem] = name, order
    return tuple(order for _, order in found.values())


def _as_order(given: object, field: str) -> MeasuredOrder:
    order: MeasuredOrder = as_record(given, field, MeasuredOrder)
    if (order.adder is None) != (order.factors is None):
        raise InvalidProblem(f"{field} has only one of adder and factors; expected both or neither")
    integers = not (DType(order.src).is_float or DType(order.weights).is_float)
    is_plain = order.adder is None and not order.cuts and order.rounding == "f32"
    if order.accumulator == "s32" and not (integers and is_plain):
        raise InvalidProblem(
            f"{field} accumulates in s32, which takes integers, and no rounding, adder or cuts"
        )
    return order


def _as_cuts(given: Any, field: str) -> tuple[SplitKLevel, ...]:
    if len(as_list(given, field)) > MOST_LEVELS:
        raise InvalidProblem(f"{field} has {len(given)} levels; expected up to {MOST_LEVELS}")
    cuts = tuple(as_record(each, field, SplitKLevel) for each in given)
    for cut, each in zip(cuts, given, strict=True):
        is_uneven = not (cut.chunk or cut.parts) and list(cut.at) == sorted(set(cut.at))
        if not (is_uneven if cut.at else cut.chunk):
            raise InvalidProblem(
                f"{field} has {each!r}; expected a chunk, or else ascending k indices in 'at'"
            )
    return cuts
