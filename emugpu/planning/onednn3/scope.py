"""What oneDNN 3.13 cannot be asked for, or takes in a way that emugpu does not model.

Such a problem still runs: a fast kernel sums, and a second pass applies the epilogue, as a caller
could arrange. The rules are those of v3.13.1's `common/matmul.cpp`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from emugpu.planning.scaling import is_grouped
from emugpu.problem.attributes import PARAMS, Param
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import Sum
from emugpu.problem.problem import Problem, label
from emugpu.problem.tensor import varying_dims

_MOST_DIMS = 5


def beyond_scope(problem: Problem) -> Iterator[str]:
    attrs, src, weights, dst = problem.attrs, problem.src.type, problem.weights.type, problem.dst
    of_integers = src.is_8bit and not weights.is_float and weights.bits <= 8
    if not (of_integers or src.is_float) or weights == DType.S32 or dst.type.bits < 8:
        yield f"the types {src} x {weights} -> {dst.type}"
    if weights.bits == 4 and any(size % 2 for size in problem.weights.shape[-2:]):
        yield "4-bit weights with an odd size"
    if dst.ndim > _MOST_DIMS:
        yield f"over {_MOST_DIMS} dims"
    for name in ("output_scale", "dropout", "rounding", "dynamic_scale"):
        if getattr(attrs, name) is not None:
            yield f"the {name.replace('_', ' ')}"
    for name, param in attrs.params().items():
        if name != "output_scale" and not _is_regular(problem, name, param):
            yield f"this shape or type of {label(name)}"
    if any(isinstance(op, Sum) and op.zero_point for op in attrs.post_ops):
        yield "a sum with a zero point"


def _is_regular(problem: Problem, name: str, param: Param) -> bool:
    tensor, rank = getattr(problem, PARAMS[name]), problem.dst.ndim
    varying, is_scale = varying_dims(param.desc), name.endswith("scale")
    batch = [dim for dim in varying if dim < rank - 2]
    if batch and param.desc.shape[:-2] != tensor.shape[:-2]:
        return False
    if is_scale != param.desc.type.is_float or (tensor.type.is_float and not is_scale):
        return False
    if name == "dst_zero_point":
        return problem.src.type.is_8bit and (not varying or varying == (1,) == (rank - 1,))
    if name == "dst_scale":
        return varying in ((), (rank - 1,)) and not param.has_groups
    if name.startswith("src") and varying == (rank - 2,) and math.prod(tensor.shape[:-2]) > 1:
        return False  # oneDNN would read one value for each row of each batch entry
    if not is_grouped(problem, name):
        return name != "src_zero_point" or not batch
    groups = [(param.group(axis), tensor.shape[axis]) for axis in (-2, -1) if param.group(axis) > 1]
    is_narrow = tensor.type.bits <= 8 and problem.weights.type.bits <= 8
    is_late_and_narrow = is_scale and problem.src.type.is_8bit and param.desc.type.bits == 8
    return (
        is_narrow
        and not is_late_and_narrow
        and problem.attrs.group_along_k(name) > 1
        and all(size % group == 0 == group % 16 for group, size in groups)
    )
