"""Making the arrays of a `Problem`, in its layouts, as arguments for `matmul`."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from emugpu.api.host import require_memory
from emugpu.api.options import MODES
from emugpu.api.request import with_operands
from emugpu.errors import InvalidProblem
from emugpu.formats.benchdnn.writer import STAND_IN_SCALE, STAND_IN_ZERO_POINT
from emugpu.problem.attributes import PARAMS, ZERO_POINTS
from emugpu.problem.dtypes import DType
from emugpu.problem.groups import DynamicScale, Grouped
from emugpu.problem.packed import Packed
from emugpu.problem.post_ops import Dropout, Sum
from emugpu.problem.problem import Problem
from emugpu.problem.tags import dense_strides
from emugpu.problem.tensor import TensorDesc, span
from emugpu.tools.bits import GuardedArray

Arguments = tuple[Any, Any, dict[str, Any]]
"""src, weights and keywords, for `matmul` or a plan's `run`."""

GAP_BYTE = 0x7F
"""Fills guard bands and gaps. It is huge or NaN in every type, so a stray read is noticed."""


def random_arguments(
    problem: Problem, seed: int = 0, values: Mapping[str, float] | None = None
) -> Arguments:
    """`matmul`'s arguments, on random data. `values` gives run-time scalars by name.

    `out` is among the keywords only if a sum post-op reads it or its layout is not row-major.
    """
    require_room(problem)
    rng = np.random.default_rng(seed)
    known = {name: param.value for name, param in problem.attrs.params().items()}
    known |= values or {}
    dense_dst = problem.dst.strides == dense_strides(problem.dst.shape)
    needs_out = has_sum(problem) or not dense_dst
    arrays = {
        name: laid_out(desc, _random_values(rng, name, desc, known.get(name))).array
        for name, desc in problem.operands().items()
        if name != "dst" or needs_out
    }
    return as_arguments(problem, arrays)


def _random_values(rng: np.random.Generator, name: str, desc: TensorDesc, known: Any) -> Any:
    single = math.prod(desc.shape) == 1
    if known is not None:
        return known
    if name in ZERO_POINTS:
        return STAND_IN_ZERO_POINT if single else rng.integers(0, 8, desc.shape)
    if name.endswith("condition"):
        return rng.integers(0, 2, desc.shape)
    if name in PARAMS and desc.type.is_float:
        return STAND_IN_SCALE if single else rng.uniform(0.5, 2, desc.shape)
    if name in PARAMS:
        return rng.integers(1, 4, desc.shape)
    if desc.type.is_float:
        return rng.standard_normal(desc.shape, np.float32)
    limits = (DType.S8 if desc.type == DType.S32 else desc.type).limits
    return rng.integers(int(limits.min), int(limits.max) + 1, desc.shape, np.int16)


def has_sum(problem: Problem) -> bool:
    return any(isinstance(op, Sum) for op in problem.attrs.post_ops)


def require_room(problem: Problem) -> None:
    """Refuse a problem whose operands, and a few f32 copies of the largest, exceed memory."""
    if problem.has_runtime_dims:
        raise InvalidProblem(f"{problem} has run-time dims, so no data can be made for it")
    descs = problem.operands().values()
    held = sum(span(desc) * desc.dtype.itemsize for desc in descs)
    require_memory(held + 12 * max(math.prod(desc.shape) for desc in descs), f"{problem}")


def laid_out(desc: TensorDesc, values: Any, margin: int = 0) -> GuardedArray:
    """The values in new memory, with the descriptor's type and strides, between guard bands."""
    size = desc.dtype.itemsize
    if (widest := max(desc.strides, default=0)) * size > sys.maxsize:  # along a dim of 1
        raise InvalidProblem(f"a stride of {widest} is larger than any address")
    filling = np.full(size, GAP_BYTE, np.uint8).view(desc.dtype).reshape(())
    guarded = GuardedArray(desc.shape, desc.strides, filling, margin)
    if values is not None:
        guarded.array[...] = as_type(values, desc.type)
    return guarded


def as_type(values: Any, type_: DType) -> np.ndarray:
    """Convert numbers to this type, through f32 where ml_dtypes has no direct cast."""
    array = np.asarray(values)
    with np.errstate(all="ignore"):
        if array.dtype.kind not in "iuf" and array.dtype != type_.numpy:
            array = array.astype(np.float32)
        return array.astype(type_.numpy, copy=False)


def as_arguments(problem: Problem, arrays: Mapping[str, np.ndarray]) -> Arguments:
    """`matmul`'s arguments, from arrays under the names of `Problem.operands`."""
    attrs = problem.attrs
    keywords: dict[str, Any] = {"dtype": problem.dst.dtype}
    for name, keyword in (("dst", "out"), ("bias", "bias"), ("output_scale", "output_scale")):
        if name in arrays:
            keywords[keyword] = arrays[name]
    keywords |= {name: getattr(attrs, name) for name in MODES if getattr(attrs, name) is not None}
    for name, param in attrs.params().items():
        value: Any = arrays[name]
        if name == "dst_scale" and attrs.dynamic_scale:
            value = DynamicScale(value, attrs.dynamic_scale, param.groups)
        elif param.groups:
            value = Grouped(value, param.groups)
        if name != "output_scale":
            tensor, kind = name.split("_", 1)
            keywords.setdefault(f"{kind}s", {})[tensor] = value
    if attrs.post_ops:
        numbered = enumerate(attrs.post_ops)
        keywords["post_ops"] = tuple(with_operands(op, index, arrays) for index, op in numbered)
    if attrs.dropout is not None:
        keywords["dropout"] = Dropout(attrs.dropout.p, attrs.dropout.seed, arrays.get("mask"))
    return (
        _as_stored(problem.src, arrays["src"]),
        _as_stored(problem.weights, arrays["weights"]),
        keywords,
    )


def _as_stored(desc: TensorDesc, array: np.ndarray) -> Any:
    """The array as a GPU would store it: packed two to a byte, if its type has 4 bits."""
    if desc.type.bits != 4 or min(desc.strides) < 0:
        return array
    packed = Packed(np.full(desc.type.bytes_of(span(desc)), GAP_BYTE, np.uint8), desc)
    packed._store(array)
    return packed
