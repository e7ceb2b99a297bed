"""From a case to a `Problem`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from emugpu.formats.benchdnn.attributes import (
    POLICY_MASKS,
    OperandText,
    ParamText,
    PostOpText,
    SumText,
    read_dropout,
)
from emugpu.formats.benchdnn.case import Case
from emugpu.formats.benchdnn.options import TAGS
from emugpu.formats.benchdnn.values import (
    Sizes,
    read_bias_type,
    read_masks,
    read_strides,
    tag_at_rank,
)
from emugpu.problem.attributes import PARAMS, TENSORS, Attributes, Param
from emugpu.problem.post_ops import Binary, Dropout, PostOp, PRelu, post_op_name
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc


@dataclass(frozen=True)
class Lowered:
    """A case in emugpu's terms. Blocked tensors appear in the problems as row-major ones."""

    declared: Problem  # as known when planning: it may have run-time dims
    problem: Problem  # with every size
    values: dict[str, float]  # of the scales and zero points that are one number
    blocked: dict[str, str]  # the tag of each operand that has inner blocks


def lower(case: Case) -> Lowered:
    """The case must be in scope: see `scope.exclusion`."""
    blocked: dict[str, str] = {}
    shapes = shapes_of(case)

    def tensor(name: str, shape: Sizes, type_: str, tag: str = "any", mask: int = 0) -> TensorDesc:
        dims = [None if mask >> dim & 1 else size for dim, size in enumerate(shape)]
        spelled = tag_at_rank(tag, len(shape))
        if spelled is not None and not spelled.islower():
            blocked[name], spelled = spelled, None
        return TensorDesc(dims, type_, strides.get(name), spelled)

    def post_op(index: int, op: PostOpText) -> PostOp:
        if not isinstance(op, OperandText):
            return op.op if isinstance(op, SumText) else op
        operand = tensor(post_op_name(index), masked(shapes["dst"], op.mask), op.type, op.tag)
        return PRelu(operand) if op.alg == "prelu" else Binary(op.alg, operand)

    def with_masks(masks: tuple[int, ...]) -> Problem:
        src, weights, dst = (
            tensor(name, shapes[name], type_, case[tag], mask)
            for name, type_, tag, mask in zip(TENSORS, case.types, TAGS, masks, strict=True)
        )
        dropout = None
        if (given := read_dropout(case["attr-dropout"])) is not None:
            mask = tensor("mask", shapes["dst"], "u8", given[1], masks[2])
            dropout = Dropout(given[0].p, given[0].seed, mask)
        return Problem(src, weights, dst, bias, replace(attrs, dropout=dropout))

    strides = dict(zip(TENSORS, read_strides(case["strides"]), strict=True))
    bias_type, bias_shape = (
        read_bias_type(case["bia_dt"]),
        masked(shapes["dst"], int(case["bia_mask"])),
    )
    bias = None if bias_type is None else TensorDesc(bias_shape, bias_type)
    attrs = Attributes(
        **{text.name: _param(case, text) for text in case.params},
        post_ops=tuple(post_op(index, op) for index, op in enumerate(case.post_ops)),
        dropout=None,
    )
    problem, masks = with_masks((0, 0, 0)), runtime_masks(case)
    values = {p.name: p.value for p in case.params if p.policy == "common" and p.value is not None}
    return Lowered(with_masks(masks) if any(masks) else problem, problem, values, blocked)


def shapes_of(case: Case) -> dict[str, Sizes]:
    return {"src": case.dims.src, "weights": case.dims.weights, "dst": case.dims.dst}


def masked(shape: Sizes, mask: int) -> Sizes:
    """The shape of an operand that varies along the dims whose bits are set."""
    return tuple(size if mask >> dim & 1 else 1 for dim, size in enumerate(shape))


def runtime_masks(case: Case) -> tuple[int, int, int]:
    """Which dims of src, weights and dst are run-time. Bits beyond the rank mean nothing."""
    rank = len(case.dims.dst)
    src, weights = (mask % 2**rank for mask in read_masks(case["runtime_dims_masks"]))
    last, second_last = 1 << rank - 1, 1 << rank - 2
    return src, weights, src & ~last | weights & ~second_last


def param_shape(case: Case, param: ParamText) -> Sizes:
    shape = shapes_of(case)[PARAMS[param.name]]
    mask = POLICY_MASKS[param.policy]
    from_the_end = param.name != "dst_zero_point" and not (case.v2 and "zero" in param.name)
    if param.policy in ("per_oc", "per_ocic") and from_the_end:
        mask <<= len(shape) - 2
    return masked(shape, mask)


def _param(case: Case, text: ParamText) -> Param:
    """v3 gives every value at run time."""
    fixed = case.v2 and text.policy == "common" and not text.starred
    return Param(TensorDesc(param_shape(case, text), text.type), text.value if fixed else None)
