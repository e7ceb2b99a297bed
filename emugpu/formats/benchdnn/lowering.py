"""Converts a benchdnn case to a `Problem`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from emugpu.formats.attributes import Sizes, attributes_of, dst_mask, masked, with_runtime_dims
from emugpu.formats.benchdnn.attributes import (
    read_accumulation,
    read_dropout,
    read_fpmath,
    read_rounding,
)
from emugpu.formats.benchdnn.case import Case
from emugpu.formats.benchdnn.options import TAGS
from emugpu.formats.benchdnn.values import (
    read_bias_type,
    read_flag,
    read_masks,
    read_strides,
    tag_at_rank,
)
from emugpu.problem.attributes import TENSORS
from emugpu.problem.post_ops import Dropout
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc


@dataclass(frozen=True)
class Lowered:
    """A case as `Problem`s, in which tensors with blocked layouts appear as row-major."""

    declared: Problem  # as known when planning: it may have run-time dims
    problem: Problem  # with the run-time dims filled in
    values: dict[str, float]  # of the scalar scales and zero points
    blocked: dict[str, str]  # the tag of each operand that has inner blocks


def lower(case: Case, strides: Mapping[str, Sizes | None] | None = None) -> Lowered:
    """The `Problem` of a case that has no `scope.exclusion`. `strides` override the case's."""
    blocked: dict[str, str] = {}
    shapes = {"src": case.dims.src, "weights": case.dims.weights, "dst": case.dims.dst}
    steps = strides or dict(zip(TENSORS, read_strides(case["strides"]), strict=True))

    def tensor(
        name: str, shape: Sizes, type_: str, tag: str, given: Sizes | None = None, mask: int = 0
    ) -> TensorDesc:
        spelled = None if given else tag_at_rank(tag, len(shape))
        if spelled is not None and not spelled.islower():
            blocked[name], spelled = spelled, None
        return TensorDesc(with_runtime_dims(shape, mask), type_, given, spelled)

    def with_masks(masks: tuple[int, ...]) -> Problem:
        src, weights, dst = (
            tensor(name, shapes[name], type_, case[tag], steps[name], mask)
            for name, type_, tag, mask in zip(TENSORS, case.types, TAGS, masks, strict=True)
        )
        dropout = None
        if (given := read_dropout(case["attr-dropout"])) is not None:
            dropout, tag = given
            if tag is not None:
                mask = tensor("mask", shapes["dst"], "u8", tag, None, masks[2])
                dropout = Dropout(dropout.p, dropout.seed, mask)
        return Problem(src, weights, dst, bias, replace(attrs, dropout=dropout))

    bias_type = read_bias_type(case["bia_dt"])
    bias_shape = masked(shapes["dst"], int(case["bia_mask"]))
    bias = None if bias_type is None else TensorDesc(bias_shape, bias_type)
    attrs = attributes_of(
        shapes,
        case.types[2],
        case.params,
        case.post_ops,
        tensor,
        fpmath=read_fpmath(case["attr-fpmath"]).mode,
        accumulate=read_accumulation(case["attr-acc-mode"]),
        deterministic=read_flag(case["attr-deterministic"]),
        rounding=read_rounding(case["attr-rounding-mode"]),
    )
    problem, masks = with_masks((0, 0, 0)), runtime_masks(case)
    values = {p.name: p.value for p in case.params if not p.mask and p.value is not None}
    return Lowered(with_masks(masks) if any(masks) else problem, problem, values, blocked)


def runtime_masks(case: Case) -> tuple[int, int, int]:
    """Which dims of src, weights and dst are run-time. Bits beyond the rank mean nothing."""
    rank = len(case.dims.dst)
    src, weights = (mask % 2**rank for mask in read_masks(case["runtime_dims_masks"]))
    return src, weights, dst_mask(src, weights, rank)
