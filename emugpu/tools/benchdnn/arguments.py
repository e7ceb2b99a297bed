"""Arrays for a `Problem`, in its layouts, as `matmul`'s arguments."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from emugpu.api.host import require_memory
from emugpu.errors import InvalidProblem
from emugpu.formats.benchdnn.writer import STAND_IN_SCALE, STAND_IN_ZERO_POINT
from emugpu.problem.attributes import PARAMS, ZERO_POINTS
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import Dropout, Sum, post_op_name, with_operand
from emugpu.problem.problem import Problem
from emugpu.problem.tags import dense_strides
from emugpu.problem.tensor import TensorDesc

Arguments = tuple[np.ndarray, np.ndarray, dict[str, Any]]
"""src, weights and keywords, for `matmul` or a plan's `run`."""

GAP_BYTE = 0x7F
"""Fills what strides skip. It is huge or NaN in every type, so a stray read shows."""


def random_arguments(
    problem: Problem, seed: int = 0, values: Mapping[str, float] | None = None
) -> Arguments:
    """Normal floats, and 8-bit integers of any size. `values` gives run-time scalars by name.

    `out` is among the keywords only if a sum reads it or its layout is not row-major.
    """
    require_room(problem)
    rng = np.random.default_rng(seed)
    known = {name: param.value for name, param in problem.attrs.params().items()}
    known |= values or {}
    dense_dst = problem.dst.strides == dense_strides(problem.dst.shape)
    needs_out = has_sum(problem) or not dense_dst
    arrays = {
        name: laid_out(desc, _random_values(rng, name, desc, known.get(name)))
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
    if name in PARAMS and desc.type.is_float:
        return STAND_IN_SCALE if single else rng.uniform(0.5, 2, desc.shape)
    if name in PARAMS:
        return rng.integers(1, 4, desc.shape)
    if desc.type.is_float:
        return rng.standard_normal(desc.shape, np.float32)
    low, high = (0, 256) if desc.type == DType.U8 else (-128, 128)
    return rng.integers(low, high, desc.shape, np.int16)


def has_sum(problem: Problem) -> bool:
    return any(isinstance(op, Sum) for op in problem.attrs.post_ops)


def require_room(problem: Problem) -> None:
    """Room for the operands, and for a few f32 copies of the largest while it is made."""
    if problem.has_runtime_dims:
        raise InvalidProblem(f"{problem} has run-time dims, so no data can be made for it")
    descs = problem.operands().values()
    held = sum(_span(desc) * desc.type.itemsize for desc in descs)
    require_memory(held + 12 * max(math.prod(desc.shape) for desc in descs), f"{problem}")


def laid_out(desc: TensorDesc, values: Any) -> np.ndarray:
    """The values, in new memory with the descriptor's type and strides."""
    return in_buffer(desc, values)[1]


def in_buffer(desc: TensorDesc, values: Any, margin: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The same, and the flat buffer that holds it, with `margin` spare elements at each end."""
    size = desc.type.itemsize
    buffer = np.full((_span(desc) + 2 * margin) * size, GAP_BYTE, np.uint8).view(desc.dtype)
    steps = zip(desc.shape, desc.strides, strict=True)
    first = margin + sum(max(count - 1, 0) * -stride for count, stride in steps if stride < 0)
    view = as_strided(buffer[first:].view(f"u{size}"), desc.shape, [s * size for s in desc.strides])
    view = view.view(desc.dtype)
    if values is not None:
        view[...] = np.asarray(values)
    return buffer, view


def _span(desc: TensorDesc) -> int:
    steps = zip(desc.shape, desc.strides, strict=True)
    return 1 if 0 in desc.shape else 1 + sum((count - 1) * abs(stride) for count, stride in steps)


def as_arguments(problem: Problem, arrays: Mapping[str, np.ndarray]) -> Arguments:
    """From arrays under the names of `Problem.operands`."""
    attrs = problem.attrs
    keywords: dict[str, Any] = {"dtype": problem.dst.dtype}
    for name, keyword in (("dst", "out"), ("bias", "bias"), ("output_scale", "output_scale")):
        if name in arrays:
            keywords[keyword] = arrays[name]
    for name in attrs.params():
        if name != "output_scale":
            tensor, kind = name.split("_", 1)
            keywords.setdefault(f"{kind}s", {})[tensor] = arrays[name]
    if attrs.post_ops:
        keywords["post_ops"] = tuple(
            with_operand(op, arrays.get(post_op_name(index)))
            for index, op in enumerate(attrs.post_ops)
        )
    if attrs.dropout is not None:
        keywords["dropout"] = Dropout(attrs.dropout.p, attrs.dropout.seed, arrays.get("mask"))
    return arrays["src"], arrays["weights"], keywords
