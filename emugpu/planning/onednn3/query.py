"""A matmul as oneDNN's kernel selector sees it."""

from __future__ import annotations

import math
from typing import NamedTuple

from emugpu.planning.onednn3.layout import Layout
from emugpu.plans.launches import round_up
from emugpu.problem.dtypes import DType

_CLASSES = {
    **dict.fromkeys(("s8", "u8"), "int8"),
    **dict.fromkeys(("s4", "u4"), "int4"),
    **dict.fromkeys(("f8_e4m3", "f8_e5m2"), "fp8"),
    "f4_e2m1": "fp4",
}


class Gpu(NamedTuple):
    """All that the selector knows of a GPU."""

    hw: str
    eus: int
    eus_per_core: int
    integrated: bool
    systolic: bool

    @property
    def cores(self) -> int:
        return max(self.eus // self.eus_per_core, 1)

    def capacity(self, registers: int) -> int:
        """How many threads it holds at once, if each has this many registers."""
        return self.eus * ((896 if self.hw == "xe_lp" else 1024) // registers)


class Input(NamedTuple):
    """src or the weights. A zero point has 0 dims if it is single, and 2 if it is grouped."""

    type: DType
    layout: Layout
    group: int  # the k elements that share a grouped scale or zero point, or 0 without either
    has_grouped_scale: bool
    zero_point_dims: int | None
    zero_point_type: DType | None

    @property
    def leading_bytes(self) -> int:
        return self.type.bytes_of(self.layout.leading)

    def padded(self) -> Input:
        return self._replace(layout=self.layout._replace(leading=round_up(self.layout.leading, 16)))

    def flipped(self) -> Input:
        return self._replace(layout=self.layout._replace(transposed=not self.layout.transposed))


class Matmul(NamedTuple):
    """`dst[m, n] = src[m, k] @ weights[k, n]`, in `batch` copies.

    `epilogue` lists, in order: "scale" for each input's scale that is not grouped, "bias", the
    user's post-ops as "sum", "eltwise" or "binary", and "dst_scale".
    """

    src: Input
    weights: Input
    dst: DType
    dst_layout: Layout
    m: int
    n: int
    k: int
    batch: int
    batch_dims: int
    fpmath: str
    accumulate: str
    deterministic: bool
    epilogue: tuple[str, ...]
    beta: float
    has_dst_zero_point: bool

    @property
    def is_integer(self) -> bool:
        return {_CLASSES.get(x.type) for x in (self.src, self.weights)} <= {"int8", "int4"}

    @property
    def decompresses(self) -> bool:
        """Whether quantized weights are converted to the type of a float src."""
        src, weights = self.src.type, self.weights.type
        return src.is_float and weights.bits <= 8 and weights.bits < src.bits

    @property
    def has_binary(self) -> bool:
        return any(entry not in ("sum", "eltwise") for entry in self.epilogue)

    @property
    def needs_32_bits(self) -> bool:
        """Whether the epilogue rules out an f16 accumulator."""
        return self.has_binary or "sum" in self.epilogue[1:]

    @property
    def group(self) -> int:
        """The k elements after which both inputs start a new group, or 0 without groups."""
        groups = [each.group for each in (self.src, self.weights) if each.group]
        return math.lcm(*groups) if groups else 0

    def subtracts_late(self, operand: Input) -> bool:
        """Whether a zero point is applied after the products, by means of the other input's sums.

        It is applied to the input itself if the type that is multiplied has room for that.
        """
        zero_point = operand.zero_point_type
        if zero_point is None:
            return False
        multiplied = max(self.src.type.bits, self.weights.type.bits)
        if self.is_integer:
            return zero_point.bits > 8 or 8 == zero_point.bits == operand.type.bits
        return zero_point.bits >= max(multiplied, 16)


class Query(NamedTuple):
    """The column-major GEMM. A is the weights and m is the matmul's n, unless `swapped`."""

    matmul: Matmul
    gpu: Gpu
    m: int
    n: int
    k: int
    swapped: bool
    a: Input
    b: Input
    a_names: frozenset[str]
    b_names: frozenset[str]
    layout: str
    align_a: int
    align_b: int
    accumulator: str | None  # None leaves it to the kernel
    tags: frozenset[str]
    beta: float
    converts: bool  # whether dst's type is not the accumulator's
    dst_bytes: int


def query_of(matmul: Matmul, gpu: Gpu) -> Query:
    swapped, a, b = _operands(matmul)
    m, n, k = (matmul.m, matmul.n, matmul.k) if swapped else (matmul.n, matmul.m, matmul.k)
    align_a, align_b = _alignment(a), _alignment(b)
    modern = gpu.hw in ("xe2", "xe3")
    largest = max(
        a.layout.leading * (m if a.layout.transposed else k) * a.type.itemsize,
        b.layout.leading * (k if b.layout.transposed else n) * b.type.itemsize,
        matmul.dst_layout.leading * n * matmul.dst.itemsize,
    )
    tags = {
        "xmx": gpu.systolic,
        "integrated": gpu.integrated,
        "discrete": not gpu.integrated,
        "xe2plus": modern,
        "batch": matmul.batch_dims > 0,
        "multibatch": matmul.batch_dims > 1,
        "zp": a.zero_point_type or b.zero_point_type,
        "zp_vector": a.zero_point_dims or b.zero_point_dims,
        "sum_a": matmul.subtracts_late(b),
        "sum_b": matmul.subtracts_late(a),
        "a2d": a.leading_bytes <= 2**24 and (align_a >= 16 or not modern),
        "b2d": b.leading_bytes <= 2**24 and (align_b >= 16 or not modern),
        "huge": largest >= 2**32,
    }
    accumulator = _accumulator(matmul)
    must_widen = _must_widen(a, b, accumulator)
    return Query(
        matmul,
        gpu,
        m,
        n,
        k,
        swapped,
        a,
        b,
        _names(a, matmul, must_widen),
        _names(b, matmul, must_widen),
        a.layout.letter + b.layout.letter,
        align_a,
        align_b,
        accumulator,
        frozenset(tag for tag, holds in tags.items() if holds),
        matmul.beta,
        accumulator != matmul.dst,
        matmul.dst.itemsize,
    )


def _operands(matmul: Matmul) -> tuple[bool, Input, Input]:
    """Whether the inputs are swapped, and A and B. Kernels only write a column-major C."""
    src, weights, dst = matmul.src, matmul.weights, matmul.dst_layout
    is_dense = weights.layout.transposed or weights.layout.leading == 1
    is_column = matmul.n == 1 == dst.leading and is_dense
    swapped = (is_column or dst.transposed) and not matmul.decompresses
    if swapped and matmul.n == 1 and not weights.layout.transposed:
        weights = weights._replace(layout=Layout(True, matmul.k, weights.layout.batch_stride))
    if (matmul.n if weights.layout.transposed else matmul.k) == 1:
        weights = weights.padded()
    if (matmul.k if src.layout.transposed else matmul.m) == 1:
        src = src.padded()
    return (True, src.flipped(), weights.flipped()) if swapped else (False, weights, src)


def _alignment(operand: Input) -> int:
    return math.gcd(128, operand.leading_bytes, operand.type.bytes_of(operand.layout.batch_stride))


def _accumulator(matmul: Matmul) -> str | None:
    if matmul.decompresses or matmul.accumulate in ("f32", "relaxed"):
        return "f32"
    if matmul.accumulate == "any":
        return "f32" if matmul.needs_32_bits else None
    if matmul.accumulate == "f16":
        return "f16"
    return "s32" if matmul.is_integer and not matmul.group else "f32"


def _must_widen(a: Input, b: Input, accumulator: str | None) -> bool:
    """Whether 8-bit integers have attributes that only the kernels which widen to f16 take."""
    if not (a.type.is_8bit and b.type.is_8bit and a.zero_point_type and accumulator == "f32"):
        return False
    return a.has_grouped_scale or b.has_grouped_scale or b.zero_point_type is not None


def _names(operand: Input, matmul: Matmul, must_widen: bool) -> frozenset[str]:
    """The type names in the catalogue whose kernels can take this operand."""
    name, mode = _CLASSES.get(operand.type, str(operand.type)), matmul.fpmath
    of_integers = matmul.is_integer
    own = not must_widen and not (name == "int4" and of_integers and operand.zero_point_type)
    others = {
        "f16": name == "bf16",
        "tf32": name == "f32" and mode != "strict",
        "f32>bf16": name == "f32" and mode in ("bf16", "any"),
        "int4>int8": name == "int4" and of_integers,
        "int8>f16": must_widen or (of_integers and mode in ("f16", "any")),
        "int4": name == "fp4" and mode in ("f16", "bf16", "any"),
    }
    return frozenset([name] * own + [each for each, holds in others.items() if holds])
