"""The layouts that oneDNN's GEMM gets, once its matmul has merged what batch dims it can.

The rules are those of v3.13.1's `matmul/gemm.hpp` and `gemm_types.hpp`.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

from emugpu.problem.gemm_desc import is_transposed
from emugpu.problem.post_ops import Binary, PRelu
from emugpu.problem.problem import Problem
from emugpu.problem.tags import dense_strides
from emugpu.problem.tensor import TensorDesc, varying_dims, view_desc


class Layout(NamedTuple):
    """A batch of matrices. Strides count elements."""

    transposed: bool
    leading: int
    batch_stride: int  # the gcd of the batch dims' strides, or 0 without a batch

    @property
    def letter(self) -> str:
        return "T" if self.transposed else "N"


def gemm_rank(problem: Problem) -> int:
    """2 if shared weights let src's batch join its rows, and 3 if the batch dims merge."""
    rank = problem.dst.ndim
    wanted = 2 if math.prod(problem.weights.shape[:-2]) == 1 else 3
    return wanted if wanted < rank and _merges(problem, rank - wanted + 1) else rank


def merged(desc: TensorDesc, rank: int) -> TensorDesc:
    """The tensor as oneDNN is given it, with its first dims merged so that `rank` are left."""
    desc, count = _as_passed(desc), desc.ndim - rank + 1
    stride = next((desc.strides[dim] for dim in reversed(range(count)) if desc.shape[dim] > 1), 0)
    shape = (math.prod(desc.shape[:count]), *desc.shape[count:])
    return view_desc(shape, desc.type, (stride, *desc.strides[count:]))


def layout_of(desc: TensorDesc) -> Layout:
    (*_, rows, columns), (*_, row_stride, column_stride) = desc.shape, desc.strides
    pitch = row_stride if rows > 1 else columns
    batch_stride = math.gcd(*(desc.strides[d] for d in varying_dims(desc) if d < desc.ndim - 2))
    if (columns > 1 and column_stride != 1) or (desc.type.bits == 4 and pitch % 2):
        return Layout(True, column_stride if columns > 1 else rows, batch_stride)
    return Layout(False, pitch, batch_stride)


def _as_passed(desc: TensorDesc) -> TensorDesc:
    """The tensor itself if oneDNN takes its strides, and otherwise the copy that it would get."""
    dims = sorted((desc.strides[dim], desc.shape[dim]) for dim in varying_dims(desc))
    is_disjoint = all(
        outer >= stride * size for (stride, size), (outer, _) in pairwise([(1, 1), *dims])
    )
    transposed = is_transposed(desc)
    if is_disjoint and (transposed or desc.strides[-1] == 1 or desc.shape[-1] == 1):
        return desc
    order = (*range(desc.ndim - 2), desc.ndim - 1, desc.ndim - 2) if transposed else None
    return view_desc(desc.shape, desc.type, dense_strides(desc.shape, order))


def _merges(problem: Problem, count: int) -> bool:
    """Whether the first `count` dims of every tensor can become one."""
    src, weights, dst, ops = problem.src, problem.weights, problem.dst, problem.attrs.post_ops
    whole = math.prod(dst.shape[:count])
    tensors = [src, dst, *(op.operand for op in ops if isinstance(op, Binary))]
    tensors += [weights] * (count < dst.ndim - 1) + ([problem.bias] if problem.bias else [])
    return all(
        math.prod(each.shape[:count]) in (1, whole) and _is_dense(_as_passed(each), count)
        for each in tensors
    ) and all(_keeps_order(op.weights, count, whole) for op in ops if isinstance(op, PRelu))


def _is_dense(desc: TensorDesc, count: int) -> bool:
    dims = [dim for dim in varying_dims(desc) if dim < count]
    return all(desc.strides[a] == desc.strides[b] * desc.shape[b] for a, b in pairwise(dims))


def _keeps_order(weights: TensorDesc, count: int, whole: int) -> bool:
    """A PRelu's weights are stored with their second dim last, which merging must not change."""
    return math.prod(weights.shape[:count]) == whole and len(varying_dims(weights)) <= 1
