"""A call as a verbose line, in the format of oneDNN v3.6 and later."""

from __future__ import annotations

from string import ascii_lowercase

import numpy as np

from emugpu.errors import InvalidProblem
from emugpu.problem.attributes import SCALES, ZERO_POINTS, Attributes, Param
from emugpu.problem.gemm_desc import is_transposed
from emugpu.problem.post_ops import Binary, Eltwise, PostOp, Sum
from emugpu.problem.problem import Problem
from emugpu.problem.tags import dense_strides
from emugpu.problem.tensor import TensorDesc, format_shape, varying_dims

_ARGUMENTS = {"src": "src0", "weights": "wei", "dst": "dst"}


def line_without_time(problem: Problem, impl: str) -> str:
    return f"onednn_verbose,v1,primitive,exec,gpu,matmul,emugpu:{impl},{call_fields(problem)}"


def call_fields(problem: Problem) -> str:
    """From the propagation kind to the problem's sizes."""
    tensors = [_descriptor("src", problem.src), _descriptor("wei", problem.weights)]
    if (bias := problem.bias) is not None:
        tensors.append(f"{_descriptor('bia', TensorDesc(bias.shape, bias.type))}_mask{_mask(bias)}")
    tensors.append(_descriptor("dst", problem.dst))
    return (
        f"undef,{' '.join(tensors)},{_attributes(problem.attrs)},,"
        f"{format_shape(problem.src.shape)}:{format_shape(problem.weights.shape)}"
    )


def _descriptor(name: str, desc: TensorDesc) -> str:
    order = list(range(desc.ndim))
    if is_transposed(desc):
        order[-2:] = order[:-3:-1]
    dense = dense_strides(desc.shape, order)
    # The stride of a batch dim of size 1 means nothing.
    strides = [
        dense[dim] if desc.shape[dim] == 1 and dim < desc.ndim - 2 else desc.strides[dim]
        for dim in range(desc.ndim)
    ]
    shown = ""
    if tuple(strides) != dense and _is_expressible(desc):
        order.sort(key=lambda dim: -strides[dim])
        if tuple(strides) != dense_strides(desc.shape, order):
            shown = "x".join(map(str, strides))
    return (
        f"{name}:{desc.type}::blocked:{''.join(ascii_lowercase[dim] for dim in order)}:{shown}:f0"
    )


def _is_expressible(desc: TensorDesc) -> bool:
    """Reversed, broadcast and overlapping views would reach oneDNN as dense copies."""
    try:
        TensorDesc(desc.shape, desc.type, desc.strides)
    except InvalidProblem:
        return False
    return all(desc.strides[dim] for dim in varying_dims(desc))


def _attributes(attrs: Attributes) -> str:
    params = attrs.params()
    items = {"oscale": [_param(attrs.output_scale)] if attrs.output_scale else []}
    for item, names in (("scales", SCALES), ("zero-points", ZERO_POINTS)):
        items[item] = [
            f"{_ARGUMENTS[tensor]}:{_param(params[name])}"
            for name, tensor in names.items()
            if name in params
        ]
    items["post-ops"] = [_post_op(op) for op in attrs.post_ops]
    items["dropout"] = ["any"] if attrs.dropout else []
    return " ".join(f"attr-{name}:{'+'.join(parts)}" for name, parts in items.items() if parts)


def _param(param: Param) -> str:
    """A known value is written, as v2 did, because it decides which implementation runs."""
    if param.value is None:
        return f"{_mask(param.desc)}:{param.desc.type}"
    return f"0:{_number(param.value) if param.desc.type.is_float else int(param.value)}"


def _post_op(op: PostOp) -> str:
    if isinstance(op, Sum):
        return _without_defaults("sum", [_number(op.scale), str(op.zero_point)], ["1", "0"])
    if isinstance(op, Eltwise):
        numbers = [_number(value) for value in (op.alpha, op.beta, op.scale)]
        return _without_defaults(f"eltwise_{op.alg}", numbers, ["0", "0", "1"])
    if isinstance(op, Binary):
        return f"binary_{op.alg}:{op.operand.type}:{_mask(op.operand)}"
    return f"prelu:{_mask(op.weights)}"


def _without_defaults(kind: str, fields: list[str], defaults: list[str]) -> str:
    while fields and fields[-1] == defaults[len(fields) - 1]:
        fields.pop()
    return ":".join([kind, *fields])


def _number(value: float) -> str:
    return str(np.float32(value)).removesuffix(".0").replace("e+", "e")


def _mask(desc: TensorDesc) -> int:
    return sum(1 << dim for dim in varying_dims(desc))
