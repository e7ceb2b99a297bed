"""oneDNN's column-major view of a problem."""

from __future__ import annotations

import math
from dataclasses import dataclass

from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem
from emugpu.problem.tags import RUNTIME
from emugpu.problem.tensor import TensorDesc


@dataclass(frozen=True)
class GemmDesc:
    """`C[m, n] = A[m, k] B[k, n]` is the transposed product: A is the weights and B is src."""

    problem: Problem

    @property
    def m(self) -> int:
        return self.problem.dst.shape[-1]

    @property
    def n(self) -> int:
        return self.problem.dst.shape[-2]

    @property
    def k(self) -> int:
        return self.problem.src.shape[-1]

    @property
    def a_type(self) -> DType:
        return self.problem.weights.type

    @property
    def b_type(self) -> DType:
        return self.problem.src.type

    @property
    def c_type(self) -> DType:
        return self.problem.dst.type

    @property
    def bias_type(self) -> DType | None:
        return None if self.problem.bias is None else self.problem.bias.type

    @property
    def acc_type(self) -> DType:
        """The accumulator type of oneDNN 2.3's nocopy and ref_gemm kernels."""
        if self.a_type.is_8bit and self.b_type.is_8bit:
            return DType.S32
        return DType.F16 if self.a_type == self.b_type == DType.F16 else DType.F32

    @property
    def transa(self) -> bool:
        return is_transposed(self.problem.weights)

    @property
    def transb(self) -> bool:
        return is_transposed(self.problem.src)

    @property
    def lda(self) -> int:
        return _leading_dimension(self.problem.weights)

    @property
    def ldb(self) -> int:
        return _leading_dimension(self.problem.src)

    @property
    def ldc(self) -> int:
        return _leading_dimension(self.problem.dst)

    @property
    def is_batched(self) -> bool:
        return self.problem.dst.ndim > 2

    @property
    def batch(self) -> int:
        dims = self.problem.dst.shape[:-2]
        return RUNTIME if RUNTIME in dims else math.prod(dims)

    def stride_a(self, dim: int = 0) -> int:
        return _batch_stride(self.problem.weights, dim)

    def stride_b(self, dim: int = 0) -> int:
        return _batch_stride(self.problem.src, dim)

    def stride_c(self, dim: int = 0) -> int:
        dst = self.problem.dst
        return dst.strides[dim] if dim < dst.ndim - 2 else 0

    @property
    def bias_mask(self) -> int:
        """oneDNN's bias mask: 2 if it varies along m, 4 along n. At rank 4, oneDNN ignores m."""
        bias = self.problem.bias
        if bias is None:
            return 0
        bits = {2: (4, 2), 3: (1, 4, 2)}.get(bias.ndim, (1, 8, 4, 0))
        return sum(bit for bit, size in zip(bits, bias.shape, strict=False) if size > 1)


def is_transposed(desc: TensorDesc) -> bool:
    """Whether the matrix is column-major. Any other layout is treated as row-major."""
    return desc.strides[-2] == 1 and (desc.strides[-1] > 1 or desc.strides[-1] == RUNTIME)


def _leading_dimension(desc: TensorDesc) -> int:
    if is_transposed(desc):
        return desc.strides[-1]
    pitch, step = desc.strides[-2:]
    return pitch if step == 1 and (pitch > 0 or pitch == RUNTIME) else desc.shape[-1]


def _batch_stride(desc: TensorDesc, dim: int) -> int:
    return desc.strides[dim] if dim < desc.ndim - 2 and desc.shape[dim] != 1 else 0


def folds_batch(problem: Problem) -> bool:
    """Whether src's batch entries share their weights, and can be stacked into one matrix."""
    gemm = GemmDesc(problem)
    shared = all(size == 1 for size in problem.weights.shape[:-2])
    return gemm.batch > 1 and shared and not (gemm.transb and min(gemm.n, gemm.k) > 1)
