"""Splitting a call into its arrays and a hashable request, which keys the plan cache.

This runs on every call, so it does the least that it can. `describe` validates the request.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from emugpu.api.operands import (
    Operand,
    as_numbers,
    as_output,
    as_tensor,
    as_zero_point,
    converted,
    is_resident,
    with_axis,
)
from emugpu.errors import InvalidProblem
from emugpu.problem.attributes import PARAMS, SCALES, TENSORS
from emugpu.problem.dtypes import FROM_NUMPY, DType, as_dtype
from emugpu.problem.post_ops import (
    Dropout,
    PostOp,
    operand_of,
    post_op_name,
    with_operand,
)
from emugpu.problem.tensor import TensorDesc
from emugpu.problem.window import Window

Signature = TensorDesc | tuple[tuple[int, ...], tuple[int, ...], np.dtype[Any]]
"""An array's shape, strides in bytes, and type."""

Arrays = dict[str, Operand]
"""Operands by their names in `Problem.operands`. Each may lack leading dims of size 1.

Without "dst", the back end allocates the result. With "old", which has dst's type, dst starts
as a broadcast copy of it.
"""


class Request(NamedTuple):
    operands: tuple[tuple[str, Signature], ...]
    values: tuple[tuple[str, str], ...]  # of scalar scales and zero points; in hex, as 0.0 == -0.0
    dtype: DType | None
    post_ops: tuple[PostOp, ...]  # without their operands
    dropout: Dropout | None  # without its mask
    vectors: tuple[bool, bool]  # whether src and weights were 1-D
    window: Window | None = None


def collect(
    src: Any,
    weights: Any,
    out: Any = None,
    dtype: Any = None,
    bias: Any = None,
    output_scale: Any = None,
    scales: Mapping[str, Any] | None = None,
    zero_points: Mapping[str, Any] | None = None,
    post_ops: Iterable[PostOp] = (),
    dropout: Dropout | None = None,
    old: Any = None,
) -> tuple[Request, Arrays]:
    arrays = {"src": as_tensor(src, "src"), "weights": as_tensor(weights, "weights")}
    if dtype is not None:
        dtype = as_dtype(dtype)
    if out is not None:
        arrays["dst"] = as_output(out, "dst")
    values = ()
    if output_scale is not None or scales is not None or zero_points is not None:
        values = _add_params(arrays, output_scale, scales, zero_points)
    if bias is not None:
        arrays["bias"] = _as_bias(bias, arrays, dtype)
    post_ops = _add_post_ops(arrays, post_ops) if post_ops else ()
    if dropout is not None:
        dropout = _add_dropout(arrays, dropout)
    if old is not None:
        arrays["old"] = _as_old(old, result_type(_types(arrays), dtype))
    vectors = (arrays["src"].ndim == 1, arrays["weights"].ndim == 1)
    if True in vectors:
        _promote_vectors(arrays, *vectors)
    operands = tuple(
        [
            (name, x if type(x) is TensorDesc else (x.shape, x.strides, x.dtype))
            for name, x in arrays.items()
        ]
    )
    return Request(operands, values, dtype, post_ops, dropout, vectors), arrays


def result_type(types: Mapping[str, DType | None], dtype: DType | None) -> DType:
    """The type of dst, given those of the operands."""
    src, weights, out = types["src"], types["weights"], types.get("dst")
    if None not in (out, dtype) and out != dtype:
        raise InvalidProblem(f"dtype is {dtype}, but out is {out}")
    scaled = "output_scale" in types or types.keys() & SCALES.keys()
    if src and weights and src.is_8bit and weights.is_8bit and not scaled:
        natural = DType.S32
    else:
        natural = src if src and src.is_float and src == weights else DType.F32
    return out or dtype or natural


def _types(arrays: Arrays) -> dict[str, DType | None]:
    return {name: FROM_NUMPY.get(array.dtype) for name, array in arrays.items()}


def _add_params(arrays: Arrays, output_scale: Any, scales: Any, zero_points: Any) -> Any:
    params = {}
    if output_scale is not None:
        params["output_scale"] = as_numbers(output_scale, "output_scale")
    for kind, given, convert in (
        ("scale", scales, as_numbers),
        ("zero_point", zero_points, as_zero_point),
    ):
        if given is None:
            continue
        if not isinstance(given, Mapping):
            raise InvalidProblem(f"{kind}s is {given!r}; expected a dict with keys in {TENSORS}")
        for tensor, value in given.items():
            if tensor not in TENSORS:
                raise InvalidProblem(f"{kind}s has the key {tensor!r}; expected one of {TENSORS}")
            if value is not None:
                params[f"{tensor}_{kind}"] = convert(value, f"{tensor}_{kind}")
    arrays.update(params)
    return tuple(
        (name, float((param.get() if is_resident(param) else param).item()).hex())
        for name, param in params.items()
        if not isinstance(param, TensorDesc) and param.size == 1
    )


def _as_bias(bias: Any, arrays: Arrays, dtype: DType | None) -> Operand:
    """Plain numbers become f16 in an f16 problem, since its kernels take no other bias."""
    bias = as_tensor(bias, "bias")
    if bias.dtype in FROM_NUMPY:
        return bias
    types = _types(arrays)
    half = types["src"] == types["weights"] == result_type(types, dtype) == DType.F16
    return as_numbers(bias, "bias", DType.F16 if half else DType.F32)


def _as_old(old: Any, type_: DType) -> Operand:
    old = as_tensor(old, "c")
    if FROM_NUMPY.get(old.dtype) == type_:
        return old
    if not isinstance(old, np.ndarray):
        raise InvalidProblem(f"c is {old.dtype}; expected the result's type, {type_}")
    return converted(old, "c", type_)


def as_post_ops(post_ops: Any) -> tuple[PostOp, ...]:
    ops = tuple(post_ops) if isinstance(post_ops, Iterable) else (post_ops,)
    for index, op in enumerate(ops):
        if not isinstance(op, PostOp):
            raise InvalidProblem(
                f"{post_op_name(index)} is {op!r}; expected a Sum, Eltwise, Binary or PRelu"
            )
    return ops


def _add_post_ops(arrays: Arrays, post_ops: Any) -> tuple[PostOp, ...]:
    bare = []
    for index, op in enumerate(as_post_ops(post_ops)):
        bare.append(with_operand(op, None))
        if bare[-1] is not op:
            arrays[post_op_name(index)] = as_numbers(operand_of(op), post_op_name(index))
    return tuple(bare)


def _add_dropout(arrays: Arrays, dropout: Any) -> Dropout:
    if not isinstance(dropout, Dropout):
        raise InvalidProblem(f"dropout is {dropout!r}; expected a Dropout(p, seed)")
    if dropout.mask is not None:
        arrays["mask"] = as_output(dropout.mask, "mask")
    return Dropout(dropout.p, dropout.seed)


def _promote_vectors(arrays: Arrays, src_is_vector: bool, weights_is_vector: bool) -> None:
    """Give every operand the dim of size 1 that `numpy.matmul` adds for a 1-D operand."""
    for name, array in arrays.items():
        tensor = name if name in TENSORS else PARAMS.get(name, "dst")
        if weights_is_vector and tensor != "src":
            array = with_axis(array, 0)
        if src_is_vector and tensor != "weights" and array.ndim:
            array = with_axis(array, 1)
        arrays[name] = array


def without_vector_dims(result: Operand, vectors: tuple[bool, bool]) -> Operand:
    index = [0 if is_vector else slice(None) for is_vector in vectors]
    return result[(*[slice(None)] * (result.ndim - 2), *index)]
