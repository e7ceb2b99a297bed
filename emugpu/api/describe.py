"""Turning a request into a validated `Problem`."""

from __future__ import annotations

from emugpu.api.request import Request, result_type, with_operands
from emugpu.errors import InvalidProblem
from emugpu.problem.attributes import PARAMS, Attributes, Param
from emugpu.problem.dtypes import as_dtype
from emugpu.problem.groups import groups_of
from emugpu.problem.post_ops import Dropout, Sum
from emugpu.problem.problem import Problem, label, result_shape
from emugpu.problem.tags import dense_strides
from emugpu.problem.tensor import (
    Strided,
    TensorDesc,
    check_rank,
    format_shape,
    insert_axes,
    view_desc,
)
from emugpu.problem.window import Window


def describe(request: Request, window: Window | None = None) -> Problem:
    given = {name: _desc(name, operand) for name, operand in request.operands}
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

    extras = request.extras
    scalars = dict(extras.scalars)

    def param(name: str) -> Param:
        if name == "output_scale":
            return Param(descs[name], scalar=scalars.get(name))
        full = shape if PARAMS[name] == "dst" else descs[PARAMS[name]].shape
        groups = groups_of(label(name), descs[name].shape, full, dict(extras.groups).get(name, ()))
        return Param(descs[name], None, groups, scalars.get(name))

    attrs = Attributes(
        **dict(extras.modes, **{name: param(name) for name in PARAMS if name in descs}),
        post_ops=tuple(with_operands(op, index, descs) for index, op in enumerate(extras.post_ops)),
        dropout=extras.dropout
        and Dropout(extras.dropout.p, extras.dropout.seed, descs.get("mask")),
    )
    dst = descs.get("dst") or TensorDesc(shape, type_)
    return Problem(descs["src"], descs["weights"], dst, descs.get("bias"), attrs, window)


def require_data(request: Request) -> None:
    """Raise if the request lacks data, so that it can be planned but not run."""
    for name, operand in request.operands:
        if isinstance(operand, TensorDesc):
            raise InvalidProblem(f"{label(name)} is a TensorDesc, which has no data to run on")
    has_old = any(name in ("dst", "old") for name, _ in request.operands)
    if not has_old and any(isinstance(op, Sum) for op in request.extras.post_ops):
        raise InvalidProblem("a Sum post-op reads out, so out must be given")


def _desc(name: str, operand: TensorDesc | Strided) -> TensorDesc:
    if isinstance(operand, TensorDesc):
        return operand
    shape, byte_strides, dtype = operand
    type_ = as_dtype(dtype, label(name))
    check_rank(len(shape), label(name))
    if any(stride % dtype.itemsize for stride in byte_strides):
        return view_desc(shape, type_, dense_strides(shape))
    return view_desc(shape, type_, tuple(stride // dtype.itemsize for stride in byte_strides))


def _aligned(name: str, desc: TensorDesc, rank: int) -> TensorDesc:
    if desc.ndim > rank or (desc.ndim < rank and name in ("dst", "mask")):
        raise InvalidProblem(
            f"{label(name)} has shape {format_shape(desc.shape)}, "
            f"which does not fit a result of {rank} dims"
        )
    return insert_axes(desc, 0, rank - desc.ndim)
