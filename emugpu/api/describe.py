"""From a request to a validated `Problem`."""

from __future__ import annotations

from emugpu.api.request import Request, Signature, result_type
from emugpu.errors import InvalidProblem
from emugpu.problem.attributes import PARAMS, Attributes, Param
from emugpu.problem.dtypes import as_dtype
from emugpu.problem.post_ops import Dropout, post_op_name, with_operand
from emugpu.problem.problem import Problem, label, result_shape
from emugpu.problem.tags import dense_strides
from emugpu.problem.tensor import TensorDesc, check_rank, format_shape, insert_axes, view_desc


def describe(request: Request) -> Problem:
    given = {name: _desc(name, signature) for name, signature in request.operands}
    for name in ("src", "weights"):
        if given[name].ndim == 0:
            raise InvalidProblem(f"{name} is a scalar; expected at least one dim")
    rank = max(given["src"].ndim, given["weights"].ndim)
    shape = result_shape(*(_aligned(name, given[name], rank).shape for name in ("src", "weights")))
    descs = {name: _aligned(name, desc, rank) for name, desc in given.items()}
    type_ = result_type({name: desc.type for name, desc in descs.items()}, request.dtype)
    if "old" in descs and any(
        size not in (1, full) for size, full in zip(descs["old"].shape, shape, strict=True)
    ):
        raise InvalidProblem(
            f"c has shape {format_shape(given['old'].shape)}, "
            f"which does not broadcast to {format_shape(shape)}"
        )

    values = {name: float.fromhex(text) for name, text in request.values}
    dropout = request.dropout
    attrs = Attributes(
        **{name: Param(descs[name], values.get(name)) for name in PARAMS if name in descs},
        post_ops=tuple(
            with_operand(op, descs.get(post_op_name(index)))
            for index, op in enumerate(request.post_ops)
        ),
        dropout=dropout and Dropout(dropout.p, dropout.seed, descs.get("mask")),
    )
    dst = descs.get("dst") or TensorDesc(shape, type_)
    return Problem(descs["src"], descs["weights"], dst, descs.get("bias"), attrs, request.window)


def _desc(name: str, signature: Signature) -> TensorDesc:
    if isinstance(signature, TensorDesc):
        return signature
    shape, byte_strides, dtype = signature
    type_ = as_dtype(dtype, label(name))
    check_rank(len(shape), label(name))
    if any(stride % type_.itemsize for stride in byte_strides):
        return view_desc(shape, type_, dense_strides(shape))
    return view_desc(shape, type_, tuple(stride // type_.itemsize for stride in byte_strides))


def _aligned(name: str, desc: TensorDesc, rank: int) -> TensorDesc:
    if desc.ndim > rank or (desc.ndim < rank and name in ("dst", "mask")):
        raise InvalidProblem(
            f"{label(name)} has shape {format_shape(desc.shape)}, "
            f"which does not fit a result of {rank} dims"
        )
    return insert_axes(desc, 0, rank - desc.ndim)
