"""What oneDNN's generated kernels and its second pass decline, whatever the catalogue has.

The rules are those of v3.13.1's `gemm/jit.hpp`, `gemm/jit/pd.cpp` and `gemm/with_post_ops.cpp`.
"""

from __future__ import annotations

from collections.abc import Iterator

from emugpu.planning.onednn3.query import Matmul
from emugpu.planning.scaling import is_grouped
from emugpu.plans.obstacles import Obstacle
from emugpu.problem.dtypes import FP8, DType
from emugpu.problem.post_ops import Binary, PRelu, Select, Sum
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import varying_dims

_WIDE_FLOATS = (DType.F32, DType.F16, DType.BF16)
_FUSED_BINARIES = ("add", "sub", "mul", "div", "min", "max")


def product_obstacles(problem: Problem, matmul: Matmul) -> Iterator[Obstacle]:
    """Why no generated kernel computes even the sums."""
    src, weights = problem.src.type, problem.weights.type
    is_plain = (src == weights and src.is_float) or {src, weights} <= set(FP8)
    if not (is_plain or matmul.decompresses or (matmul.is_integer and src.is_8bit)):
        yield Obstacle(
            f"it does not multiply {src} by {weights}",
            "give src and the weights one type, or use 16-bit src with 4- or 8-bit weights",
        )
    elif matmul.decompresses and not weights.is_float and not problem.attrs.apply_to_int:
        yield Obstacle(
            f"fpmath does not allow {weights} weights to be widened",
            "set fpmath's apply_to_int, which a log shows as attr-fpmath:MODE:true",
        )
    elif matmul.decompresses and matmul.dst_layout.transposed:
        yield Obstacle("quantized weights need a row-major dst", "transpose dst afterwards")


def unfused(problem: Problem, matmul: Matmul, hw: str) -> Iterator[str]:
    """The features of the problem that a gemmstone kernel cannot apply itself."""
    attrs, bias = problem.attrs, problem.bias
    if not _stores(matmul, hw):
        yield f"a result in {matmul.dst}"
    if bias is not None and not (bias.type.is_float and bias.type.bits >= 8):
        yield f"a bias in {bias.type}"
    if bias is not None and matmul.batch_dims > 1 and max(varying_dims(bias), default=0) > 2:
        yield "this bias beside batch dims that do not merge"
    yield from unfused_post_ops(problem)
    if hw == "xe_lp" and (matmul.has_binary or matmul.group):
        yield "a bias, a scale or a binary post-op on Xe-LP"
    for tensor, operand in (("src", matmul.src), ("weights", matmul.weights)):
        names = [x for x in (f"{tensor}_scale", f"{tensor}_zero_point") if is_grouped(problem, x)]
        if len({getattr(attrs, name).groups[-2:] for name in names}) > 1:
            yield "scales and zero points in different groups"
        if operand.group and matmul.subtracts_late(operand):
            yield f"{operand.zero_point_type} zero points of {operand.type} beside groups"
    if attrs.weights_zero_point is not None and attrs.weights_zero_point.group(-1) > 1:
        yield "zero points in groups of columns"
    if matmul.src.zero_point_type in (DType.S4, DType.U4):
        yield "4-bit zero points of src"
    is_vector = matmul.weights.zero_point_dims == 1
    if matmul.batch_dims > 1 and (is_vector or _has_vector_scale(problem)):
        yield "a vector of scales or zero points beside batch dims that do not merge"


def unfused_post_ops(problem: Problem) -> Iterator[str]:
    ops, kinds = problem.attrs.post_ops, [type(op) for op in problem.attrs.post_ops]
    if Select in kinds:
        yield "a select"
    if any(isinstance(op, Binary) and op.alg not in _FUSED_BINARIES for op in ops):
        yield "a comparison"
    if kinds.count(Sum) > 1 or kinds.count(PRelu) > 1:
        yield "a second sum or prelu"


def beyond_a_second_pass(problem: Problem, matmul: Matmul) -> Iterator[str]:
    """The features that oneDNN's kernel for post-ops cannot apply either."""
    attrs = problem.attrs
    if any(isinstance(op, Select) for op in attrs.post_ops):
        yield "a select"
    if attrs.rounding is not None:
        yield "stochastic rounding"
    if matmul.group:
        yield "groups"
    for name in ("src_scale", "dst_scale"):
        if getattr(attrs, name) is not None and varying_dims(getattr(attrs, name).desc):
            yield f"several scales of {name.removesuffix('_scale')}"
    varying = () if attrs.weights_scale is None else varying_dims(attrs.weights_scale.desc)
    widens = matmul.decompresses and not matmul.weights.type.is_float and matmul.dst in _WIDE_FLOATS
    if varying and (widens or varying != (problem.dst.ndim - 1,)):
        yield "several scales of these weights"
    if matmul.src.zero_point_dims:
        yield "several zero points of src"


def _has_vector_scale(problem: Problem) -> bool:
    """Whether a scale varies along the columns alone."""
    scales = (problem.attrs.weights_scale, problem.attrs.dst_scale)
    return any(x and varying_dims(x.desc) == (problem.dst.ndim - 1,) for x in scales)


def _stores(matmul: Matmul, hw: str) -> bool:
    weights, dst = matmul.weights.type, matmul.dst
    if not weights.is_float and hw == "xe_lp":
        return dst == DType.S32 and matmul.is_integer
    if matmul.decompresses:
        return dst in (*_WIDE_FLOATS, *FP8)
    if not weights.is_float:
        return dst in (*_WIDE_FLOATS, DType.S32) or dst.is_8bit
    return weights.bits != 16 or dst in (weights, DType.F32, *FP8)
