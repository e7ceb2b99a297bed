"""A matmul as oneDNN's kernel selector sees it."""

from __future__ import annotations

import math
from typing import NamedTuple

from emugpu.plans.launches import round_up
from emugpu.problem.dtypes import DType

_BITS = {str(each): each.bits for each in DType}
_CLASSES = {
    **dict.fromkeys(("s8", "u8"), "int8"),
    **dict.fromkeys(("s4", "u4"), "int4"),
    **dict.fromkeys(("f8_e4m3", "f8_e5m2"), "fp8"),
    "f4_e2m1": "fp4",
}


def bits(name: str) -> int:
    return _BITS[name]


class Gpu(NamedTuple):
    """All that the selector knows of a GPU."""

    hw: str
    eus: int
    eus_per_core: int
    integrated: bool
    systolic: bool


class Matmul(NamedTuple):
    """`dst[m, n] = src[m, k] @ weights[k, n]`, dense and row-major, in `batch` copies.

    `epilogue` lists, in order: "scale" for each scale that is not grouped along k, "bias", and
    the user's post-ops as "sum", "eltwise" or "binary". `group` is 0 if nothing is grouped.
    """

    src: str
    weights: str
    dst: str
    m: int
    n: int
    k: int
    batch: int = 1
    trans_src: bool = False
    trans_weights: bool = False
    fpmath: str = "strict"
    accumulate: str = "strict"
    deterministic: bool = False
    group: int = 0
    zero_point_bits: int = 0
    zero_point_is_vector: bool = False
    epilogue: tuple[str, ...] = ()
    bias_type: str | None = None

    @property
    def is_integer(self) -> bool:
        return {_CLASSES.get(self.src), _CLASSES.get(self.weights)} <= {"int8", "int4"}

    @property
    def decompresses(self) -> bool:
        """Whether quantized weights are converted to the type of a float src."""
        return self.src in ("f32", "f16", "bf16") and bits(self.weights) < 16

    @property
    def has_binary(self) -> bool:
        return any(entry in ("scale", "bias", "binary") for entry in self.epilogue)


class Operand(NamedTuple):
    type: str
    layout: str  # "N" or "T"
    leading: int  # in elements
    elements: int  # of one matrix, as stored

    @property
    def leading_bytes(self) -> int:
        return self.leading * bits(self.type) // 8


class Query(NamedTuple):
    """The column-major GEMM. A is the weights and m is the matmul's n, unless `swapped`."""

    matmul: Matmul
    gpu: Gpu
    m: int
    n: int
    k: int
    swapped: bool
    a_names: frozenset[str]
    b_names: frozenset[str]
    layout: str
    align_a: int
    align_b: int
    accumulator: str | None  # None leaves it to the kernel
    tags: frozenset[str]
    beta: bool
    converts: bool  # whether dst's type is not the accumulator's
    dst_bytes: int


def stored_operands(matmul: Matmul) -> tuple[Operand, Operand]:
    """The weights and src, before any swap or padding."""

    def stored(type_: str, rows: int, columns: int, transposed: bool) -> Operand:
        if transposed and rows > 1 and columns > 1:
            return Operand(type_, "T", rows, rows * columns)
        return Operand(type_, "N", columns, rows * columns)

    return (
        stored(matmul.weights, matmul.k, matmul.n, matmul.trans_weights),
        stored(matmul.src, matmul.m, matmul.k, matmul.trans_src),
    )


def query_of(matmul: Matmul, gpu: Gpu) -> Query:
    weights, src = stored_operands(matmul)
    swapped = matmul.n == 1 and not matmul.decompresses
    if matmul.m == 1:
        src = src._replace(leading=round_up(src.leading, 16))
    if swapped:
        m, n = matmul.m, 1
        a = src._replace(layout="N" if src.layout == "T" else "T")
        b = weights._replace(layout="N", leading=round_up(matmul.k, 16))
    else:
        m, n, a, b = matmul.n, matmul.m, weights, src
        if matmul.k == 1:
            a = a._replace(leading=round_up(a.leading, 16))
    align_a, align_b = _alignment(a, matmul.batch), _alignment(b, matmul.batch)

    modern = gpu.hw in ("xe2", "xe3")
    largest = max(
        a.leading * (matmul.k if a.layout == "N" else m) * max(bits(a.type) // 8, 1),
        b.leading * (n if b.layout == "N" else matmul.k) * max(bits(b.type) // 8, 1),
        m * n * bits(matmul.dst) // 8,
    )
    tags = {
        "xmx": gpu.systolic,
        "integrated": gpu.integrated,
        "discrete": not gpu.integrated,
        "xe2plus": modern,
        "batch": matmul.batch > 1,
        "zp": matmul.zero_point_bits > 0,
        "zp_vector": matmul.zero_point_is_vector,
        "a2d": a.leading_bytes <= 2**24 and (align_a >= 16 or not modern),
        "b2d": b.leading_bytes <= 2**24 and (align_b >= 16 or not modern),
        "huge": largest >= 2**32,
    }
    accumulator = _accumulator(matmul)
    return Query(
        matmul,
        gpu,
        m,
        n,
        matmul.k,
        swapped,
        _names(a.type, matmul),
        _names(b.type, matmul),
        a.layout + b.layout,
        align_a,
        align_b,
        accumulator,
        frozenset(tag for tag, holds in tags.items() if holds),
        beta="sum" in matmul.epilogue,
        converts=accumulator != matmul.dst,
        dst_bytes=max(bits(matmul.dst) // 8, 1),
    )


def _alignment(operand: Operand, batch: int) -> int:
    matrix_bytes = operand.elements * bits(operand.type) // 8
    return math.gcd(128, operand.leading_bytes, matrix_bytes if batch > 1 else 0)


def _accumulator(matmul: Matmul) -> str | None:
    if matmul.decompresses or matmul.accumulate in ("f32", "relaxed"):
        return "f32"
    if matmul.accumulate == "any":
        return "f32" if matmul.has_binary else None
    if matmul.accumulate == "f16":
        return "f16"
    return "s32" if matmul.is_integer else "f32"


def _names(type_: str, matmul: Matmul) -> frozenset[str]:
    """The type names in the catalogue whose kernels can take an operand of this type."""
    names = {_CLASSES.get(type_, type_)}
    if type_ == "bf16":
        names.add("f16")
    if type_ == "f32" and matmul.fpmath != "strict":
        names.add("tf32")
    if type_ == "f32" and matmul.fpmath in ("bf16", "any"):
        names.add("f32>bf16")
    if "int4" in names and matmul.is_integer:
        names.add("int4>int8")
    if "fp4" in names and matmul.decompresses:
        names.add("int4")
    return frozenset(names)
