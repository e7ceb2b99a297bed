"""A problem in the terms of a survey, which records plain products as PyTorch passes them."""

from __future__ import annotations

import math

from emugpu.devices.orders import key_of, layout_of
from emugpu.devices.survey_shape import (
    ELEMENT_BYTES,
    FULL_ALIGNMENT,
    Shape,
    dense_pitches,
    input_type,
    output_type,
)
from emugpu.planning.cublas.arithmetic import InputFormats
from emugpu.problem.dtypes import FP8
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
        src += _steps(problem, problem.src, gemm.ldb)
        dst += _steps(problem, problem.dst, gemm.ldc)
        if problem.weights.type == problem.src.type:
            weights += _steps(problem, problem.weights, gemm.lda)
    bits = math.gcd(*src) * input_bits, math.gcd(*weights) * input_bits
    return _bytes(bits[0]), _bytes(bits[1]), _bytes(math.gcd(*dst) * problem.dst.type.bits)


def _bytes(bits: int) -> int:
    return 1 if bits % 8 else bits // 8


def _steps(problem: Problem, desc: TensorDesc, pitch: int) -> list[int]:
    """The strides between an operand's rows and between its matrices, as cuBLAS gets them."""
    rows = desc.shape[-1 if is_transposed(desc) else -2]
    # PyTorch's plain GEMM resets the pitch of a single row.
    is_reset = rows == 1 and problem.bias is None and math.prod(problem.weights.shape[:-2]) == 1
    between_matrices = (desc.strides[dim] for dim in range(desc.ndim - 2) if desc.shape[dim] > 1)
    return [*[pitch] * (not is_reset), *between_matrices]


def difference_from_survey(
    problem: Problem, shape: Shape, pitches: tuple[int, int, int]
) -> str | None:
    """What the problem has that no surveyed product had, and that could change cuBLAS's choice."""
    key, attrs, bias = key_of(problem), problem.attrs, problem.bias
    stored, result = input_type(shape), output_type(shape)
    if is_transposed(problem.dst):
        return "column-major result"
    if problem.src.type != stored or problem.dst.type != result:
        return f"product of {key.src} into {key.dst} like this one"
    if pitches != dense_pitches(shape) or not _is_laid_out_as_surveyed(problem):
        return "operand with such strides"
    if key.accumulate != "strict":
        return f"{key.accumulate} accumulation"
    if bias is not None and (
        not shape.has_bias or bias.type != result or {*varying_dims(bias)} != {bias.ndim - 1}
    ):
        return "such bias"
    if attrs.post_ops or (attrs.params() and stored not in FP8):
        return "alpha, addend or activation"
    return None


def _is_laid_out_as_surveyed(problem: Problem) -> bool:
    """Whether PyTorch would pass the operands as they are, to one GEMM or to one batched GEMM.

    cuBLAS's choice depends on the inputs' strides only through their alignment.
    """
    src, weights = problem.src, problem.weights
    if math.prod(weights.shape[:-2]) > 1:
        is_one_call = src.shape[:-2] == weights.shape[:-2]
    else:  # A batch that shares its weights is stacked, if its rows allow that.
        is_one_call = math.prod(src.shape[:-2]) == 1 or (
            _is_contiguous(src) and not is_transposed(src)
        )
    is_uncopied = all(_is_contiguous(each) or _is_strided_batch(each) for each in (src, weights))
    return is_one_call and is_uncopied and _is_contiguous(problem.dst)


def _is_strided_batch(desc: TensorDesc) -> bool:
    """Whether a pitch and one batch stride describe it, as with attention's interleaved heads."""
    along, across = (-2, -1) if is_transposed(desc) else (-1, -2)
    has_rows = desc.strides[along] == 1 and desc.strides[across] >= desc.shape[along] > 1
    between = [desc.strides[dim] for dim in range(desc.ndim - 2) if desc.shape[dim] > 1]
    return has_rows and len(between) <= 1 and min(between, default=0) >= 0


def _is_contiguous(desc: TensorDesc) -> bool:
    """Whether it has dense matrices, one after another."""
    dims = list(zip(desc.shape, desc.strides, strict=True))
    if is_transposed(desc):
        dims[-2:] = dims[-1], dims[-2]
    spanned = 1
    for size, stride in reversed(dims):
        if size > 1 and stride != spanned:
            return False
        spanned *= size
    return True
