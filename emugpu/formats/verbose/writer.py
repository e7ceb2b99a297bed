"""Writes a call as a verbose line, in the format of oneDNN v3.6 and later."""

from __future__ import annotations

from string import ascii_lowercase

from emugpu.errors import InvalidProblem
from emugpu.formats.attributes import (
    DYNAMIC_MODES,
    groups_text,
    mask_of,
    modes_text,
    number_text,
    sum_text,
    without_defaults,
)
from emugpu.problem.attributes import SCALES, ZERO_POINTS, Param
from emugpu.problem.gemm_desc import is_transposed
from emugpu.problem.post_ops import Binary, Eltwise, PostOp, PRelu, Sum
from emugpu.problem.problem import Problem
from emugpu.problem.tags import dense_strides
from emugpu.problem.tensor import TensorDesc, format_shape, varying_dims

_ARGUMENTS = {"src": "src0", "weights": "wei", "dst": "dst"}


def line_without_time(problem: Problem, impl: str) -> str:
    return f"onednn_verbose,v1,primitive,exec,gpu,matmul,emugpu:{impl},{call_fields(problem)}"


def call_fields(problem: Problem) -> str:
    """The problem as a verbose line has it, from the propagation kind to the sizes."""
    tensors = [_descriptor("src", problem.src), _descriptor("wei", problem.weights)]
    if (bias := problem.bias) is not None:
        tensors.append(
            f"{_descriptor('bia', TensorDesc(bias.shape, bias.type))}_mask{mask_of(bias)}"
        )
    tensors.append(_descriptor("dst", problem.dst))
    return (
        f"undef,{' '.join(tensors)},{_attributes(problem)},,"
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
    """Whether oneDNN could describe the view: it is not reversed, broadcast or overlapping."""
    try:
        TensorDesc(desc.shape, desc.type, desc.strides)
    except InvalidProblem:
        return False
    return all(desc.strides[dim] for dim in varying_dims(desc))


def _attributes(problem: Problem) -> str:
    attrs = problem.attrs
    params, dynamic = attrs.params(), attrs.dynamic_scale
    items = {"oscale": [_param(attrs.output_scale)] if attrs.output_scale else []}
    for item, names in (("scales", SCALES), ("zero-points", ZERO_POINTS)):
        items[item] = [
            f"{_ARGUMENTS[tensor]}:{_param(params[name], dynamic if name == 'dst_scale' else None)}"
            for name, tensor in names.items()
            if name in params
        ]
    items["post-ops"] = [_post_op(op) for op in attrs.post_ops]
    items["dropout"] = ["any"] if attrs.dropout else []
    items |= {name: [text] for name, text in modes_text(problem).items() if text}
    return " ".join(f"attr-{name}:{'+'.join(parts)}" for name, parts in items.items() if parts)


def _param(param: Param, dynamic: str | None = None) -> str:
    """A scale or zero point. A known value is included: it affects kernel choice."""
    if param.value is not None:
        return f"0:{number_text(param.value) if param.desc.type.is_float else int(param.value)}"
    mode = [theirs for theirs, ours in DYNAMIC_MODES.items() if ours == dynamic]
    return ":".join([str(mask_of(param.desc)), param.desc.type, *groups_text(param), *mode])


def _post_op(op: PostOp) -> str:
    if isinstance(op, Sum):
        return sum_text(op)
    if isinstance(op, Eltwise):
        numbers = [number_text(value) for value in (op.alpha, op.beta, op.scale)]
        return without_defaults([f"eltwise_{op.alg}", *numbers], ["0", "0", "1"])
    if isinstance(op, PRelu):
        return f"prelu:{mask_of(op.weights)}"
    operand, alg = op.operand, op.alg if isinstance(op, Binary) else "select"
    by_columns = is_transposed(operand) and 1 not in operand.shape[-2:]
    layout = [_descriptor("", operand).split(":")[4]] if by_columns else []
    return ":".join([f"binary_{alg}", operand.type, str(mask_of(operand)), *layout])
