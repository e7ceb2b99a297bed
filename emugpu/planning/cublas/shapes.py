"""A problem in the terms of a survey, which records plain products as PyTorch passes them."""

from __future__ import annotations

import math

from emugpu.devices.orders import is_dense, key_of, layout_of
from emugpu.devices.survey_shape import ELEMENT_BYTES, FULL_ALIGNMENT, Shape, dense_pitches
from emugpu.planning.cublas.arithmetic import InputFormats
from emugpu.problem.dtypes import FP8, DType
from emugpu.problem.gemm_desc import GemmDesc, is_transposed
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc, varying_dims


def shape_of(problem: Problem, formats: InputFormats) -> tuple[Shape, tuple[int, int, int]]:
    """The surveyed shape that is nearest to the problem, and the problem's own pitches."""
    key, layout = key_of(problem), layout_of(problem)
    type_ = "f8_e4m3" if formats.src in FP8 else formats.src
    if type_ == "f32" and key.fpmath in ("tf32", "any"):  # a GEMV, for which cuBLAS ignores tf32
        type_ = "tf32"
    (src, weights, dst), m, n = _pitches(problem, 8 * ELEMENT_BYTES[type_]), key.m, key.n
    if is_transposed(problem.dst):  # PyTorch then computes the transposed product
        layout, m, n, src, weights = layout[::-1], n, m, weights, src
    layout = "kk" if formats.src in FP8 else layout
    has_bias = key.has_bias and key.batch == 1
    return Shape(type_, layout, has_bias, key.batch, m, key.k, n), (src, weights, dst)


def is_aligned(problem: Problem) -> bool:
    """Whether every row of src, the weights and dst is a multiple of 16 bytes."""
    return math.gcd(*_pitches(problem, problem.src.type.bits)) % FULL_ALIGNMENT == 0


def _pitches(problem: Problem, input_bits: int) -> tuple[int, int, int]:
    """For src, the weights and dst, the most bytes that divide the length and start of each row."""
    gemm = GemmDesc(problem)
    src, weights = [gemm.n if gemm.transb else gemm.k], [gemm.k if gemm.transa else gemm.m]
    dst = [gemm.n if is_transposed(problem.dst) else gemm.m]
    # Quantized weights are converted into a dense copy, and a convolution's rows are gathered.
    if problem.window is None:
        src += (gemm.ldb, *_batch_strides(problem.src))
        dst += (gemm.ldc, *_batch_strides(problem.dst))
        if problem.weights.type == problem.src.type:
            weights += (gemm.lda, *_batch_strides(problem.weights))
    bits = math.gcd(*src) * input_bits, math.gcd(*weights) * input_bits
    return _bytes(bits[0]), _bytes(bits[1]), _bytes(math.gcd(*dst) * problem.dst.type.bits)


def _bytes(bits: int) -> int:
    return 1 if bits % 8 else bits // 8


def _batch_strides(desc: TensorDesc) -> list[int]:
    return [desc.strides[dim] for dim in range(desc.ndim - 2) if desc.shape[dim] > 1]


def difference_from_survey(
    problem: Problem, shape: Shape, pitches: tuple[int, int, int]
) -> str | None:
    """What the problem has that no surveyed product had, and that could change cuBLAS's choice."""
    key, attrs, bias = key_of(problem), problem.attrs, problem.bias
    stored = DType("f32" if shape.type == "tf32" else shape.type)
    result = DType.BF16 if stored in FP8 else stored
    if is_transposed(problem.dst):
        return "column-major result"
    if problem.src.type != stored or problem.dst.type != result:
        return f"product of {key.src} into {key.dst} like this one"
    if not is_dense(problem) or pitches != dense_pitches(shape) or _is_broadcast(problem):
        return "padded or broadcast operand"
    if key.accumulate != "strict":
        return f"{key.accumulate} accumulation"
    if bias is not None and (
        not shape.has_bias or bias.type != result or {*varying_dims(bias)} != {bias.ndim - 1}
    ):
        return "such bias"
    if attrs.post_ops or (attrs.params() and stored not in FP8):
        return "alpha, beta or activation"
    return None


def _is_broadcast(problem: Problem) -> bool:
    """Whether some batch entries share an operand, other than all of them sharing the weights."""
    src, weights = problem.src, problem.weights
    if 0 in (*_batch_strides(src), *_batch_strides(weights)):
        return True
    return math.prod(weights.shape[:-2]) > 1 and src.shape[:-2] != weights.shape[:-2]
