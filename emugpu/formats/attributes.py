"""Attributes in oneDNN's mask notation, which the benchdnn and verbose formats share.

Bit d of a mask is set if the operand varies along dim d. Group sizes apply to the last dims.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from emugpu.problem.attributes import PARAMS, Attributes, Param
from emugpu.problem.groups import groups_of
from emugpu.problem.post_ops import (
    Binary,
    Eltwise,
    PostOp,
    PRelu,
    Select,
    Sum,
    condition_name,
    post_op_name,
)
from emugpu.problem.problem import Problem, label
from emugpu.problem.tensor import TensorDesc, varying_dims

Sizes = tuple[int, ...]
EVERY_DIM = -1
DYNAMIC_MODES = {"mx": "mx", "dynamic_fp": "fp"}
"""Maps oneDNN's name of a dynamic scale mode to emugpu's."""

TENSOR_NAMES = {"src": "src", "src0": "src", "wei": "weights", "dst": "dst"}
"""Maps oneDNN's name of a tensor to emugpu's."""


@dataclass(frozen=True)
class ParamText:
    """A parsed scale or zero point. With `is_fixed`, its `value` is known when planning."""

    name: str
    mask: int
    type: str
    value: float | None = None
    is_fixed: bool = False
    groups: Sizes = ()
    dynamic: str | None = None


@dataclass(frozen=True)
class SumText:
    """A parsed sum post-op. With a `type`, dst's old bytes are reinterpreted as that type."""

    op: Sum
    type: str | None


@dataclass(frozen=True)
class OperandText:
    """A parsed binary, prelu or select post-op. Only a select has a condition."""

    alg: str
    type: str
    mask: int
    tag: str = "any"
    strides: Sizes | None = None
    condition_mask: int = EVERY_DIM
    condition_tag: str = "any"


PostOpText = SumText | Eltwise | OperandText
MakeDesc = Callable[[str, Sizes, str, str, Sizes | None], TensorDesc]
"""Builds a post-op operand's descriptor from its name, shape, type, tag and strides."""


def attributes_of(
    shapes: Mapping[str, Sizes],
    dst_type: str,
    params: Iterable[ParamText],
    post_ops: Iterable[PostOpText],
    make_desc: MakeDesc,
    **others: Any,
) -> Attributes:
    """The attributes for tensors of these shapes. `others` are further fields of `Attributes`."""
    for text in params:
        others[text.name] = _param(text, shapes[PARAMS[text.name]])
        if text.dynamic:
            others["dynamic_scale"] = text.dynamic

    def post_op(index: int, op: PostOpText) -> PostOp:
        if isinstance(op, SumText) and has_own_type(op, dst_type):
            op = OperandText("add", "f32", EVERY_DIM)
        if not isinstance(op, OperandText):
            return op.op if isinstance(op, SumText) else op
        shape = masked(shapes["dst"], op.mask)
        operand = make_desc(post_op_name(index), shape, op.type, op.tag, op.strides)
        if op.alg != "select":
            return PRelu(operand) if op.alg == "prelu" else Binary(op.alg, operand)
        shape = masked(shapes["dst"], op.condition_mask)
        return Select(
            make_desc(condition_name(index), shape, "s8", op.condition_tag, None), operand
        )

    return Attributes(**others, post_ops=tuple(post_op(*each) for each in enumerate(post_ops)))


def has_own_type(op: SumText, dst_type: str) -> bool:
    """Whether a sum reads dst as another type. It is then modelled as adding an f32 tensor."""
    return op.type not in (None, dst_type)


def _param(text: ParamText, full: Sizes) -> Param:
    groups = (1,) * (len(full) - len(text.groups)) + text.groups[-len(full) :]
    counts = tuple(-(-size // group) for size, group in zip(full, groups, strict=True))
    desc = TensorDesc(masked(counts, text.mask), text.type)
    value = text.value if text.is_fixed and not varying_dims(desc) else None
    return Param(desc, value, groups_of(label(text.name), desc.shape, full, groups))


def masked(shape: Sizes, mask: int) -> Sizes:
    """The shape of an operand that varies along the mask's dims."""
    return tuple(size if mask >> dim & 1 else 1 for dim, size in enumerate(shape))


def with_runtime_dims(shape: Sizes, mask: int) -> list[int | None]:
    """The shape with None, which means "given at run time", for each of the mask's dims."""
    return [None if mask >> dim & 1 else size for dim, size in enumerate(shape)]


def mask_of(desc: TensorDesc) -> int:
    return sum(1 << dim for dim in varying_dims(desc))


def groups_text(param: Param) -> list[str]:
    """The groups field, such as ["128x1"], or []. Batch dims appear only if they are grouped."""
    groups = param.groups if max(param.groups[:-2], default=1) > 1 else param.groups[-2:]
    return ["x".join(map(str, groups))] if groups else []


def modes_text(problem: Problem) -> dict[str, str]:
    """The attributes that select a mode, by oneDNN's names. One with its default is empty."""
    attrs = problem.attrs
    widens = attrs.apply_to_int and problem.src.type.is_float and not problem.weights.type.is_float
    return {
        "fpmath": f"{attrs.fpmath or 'strict'}:true" if widens else attrs.fpmath or "",
        "acc-mode": attrs.accumulate or "",
        "deterministic": "true" if attrs.deterministic else "",
        "rounding-mode": "dst:stochastic" if attrs.rounding else "",
    }


def sum_text(op: Sum) -> str:
    return without_defaults(["sum", number_text(op.scale), str(op.zero_point)], ["1", "0"])


def number_text(value: float) -> str:
    """The shortest text for an f32. It has no "+", since that separates attributes."""
    return str(np.float32(value)).removesuffix(".0").replace("+", "")


def without_defaults(fields: list[str], defaults: list[str]) -> str:
    """The fields joined by colons, without those at the end that hold their defaults."""
    for default in reversed(defaults):
        if fields[-1] != default:
            break
        fields.pop()
    return ":".join(fields)


def dst_mask(src: int, weights: int, rank: int) -> int:
    """Which of dst's dims are only known at run time, given those of src and the weights."""
    return src & ~(1 << rank - 1) | weights & ~(1 << rank - 2)
