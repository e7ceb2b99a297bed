"""Which cases are not run: those that benchdnn calls invalid, and those out of emugpu's scope."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from emugpu.formats.attributes import OperandText, SumText, has_own_type
from emugpu.formats.benchdnn import experts
from emugpu.formats.benchdnn.attributes import read_fpmath, read_rounding
from emugpu.formats.benchdnn.case import Case
from emugpu.formats.benchdnn.lowering import runtime_masks
from emugpu.formats.benchdnn.options import TAGS
from emugpu.formats.benchdnn.values import (
    OUT_OF_SCOPE_TYPES,
    read_experts,
    read_sparse,
    read_strides,
)
from emugpu.problem.dtypes import DType


class Reason(Enum):
    """Why a case is skipped. The name is v2's spelling and the value is v3's."""

    CASE_NOT_SUPPORTED = "Case not supported"
    DATA_TYPE_NOT_SUPPORTED = "Data type not supported"
    INVALID_CASE = "Invalid case"
    NOT_ENOUGH_RAM = "Not enough RAM"
    SKIP_IMPL_HIT = "Skip-impl option hit"
    SKIP_START = "Skip-start option hit"
    MAX_MACS_HIT = "Max-macs option hit"


class Exclusion(NamedTuple):
    reason: Reason
    cause: str


def fpmath_exclusion(case: Case) -> Exclusion | None:
    """Excludes a case with a float src and 4-bit weights, unless its fpmath has ":true"."""
    is_mixed = DType(case.types[0]).is_float and case.types[1] in ("s4", "u4")
    if is_mixed and not read_fpmath(case["attr-fpmath"]).applies_to_integers:
        cause = "4-bit weights with a float src need --attr-fpmath=MODE:true"
        return Exclusion(Reason.INVALID_CASE, cause)
    return None


def exclusion(case: Case) -> Exclusion | None:
    for reason, causes in (
        (Reason.DATA_TYPE_NOT_SUPPORTED, _unsupported_types),
        (Reason.INVALID_CASE, _contradictions),
        (Reason.CASE_NOT_SUPPORTED, _unsupported_features),
    ):
        for cause in causes(case):
            return Exclusion(reason, cause)
    return None


def _unsupported_types(case: Case) -> Iterator[str]:
    types = [*case.types, case["bia_dt"].lower(), *(param.type for param in case.params)]
    types += [op.type for op in case.post_ops if isinstance(op, OperandText | SumText) and op.type]
    for type_ in types:
        if type_ in OUT_OF_SCOPE_TYPES:
            yield f"the type {type_} is out of scope"


def _contradictions(case: Case) -> Iterator[str]:
    integers = ("s8",) if case.v2 else [type_ for type_ in DType if not type_.is_float]
    zero_points = [param for param in case.params if param.name.endswith("zero_point")]
    is_set = any(p.mask or p.value or (case.v2 and not p.is_fixed) for p in zero_points)
    if is_set and case.types[1] not in integers:
        yield f"zero points need {'s8' if case.v2 else 'integer'} weights"
    dst = DType(case.types[2])
    for op in case.post_ops:
        if (
            isinstance(op, SumText)
            and has_own_type(op, dst)
            and DType(str(op.type)).bits != dst.bits
        ):
            yield "a sum's type must have the size of dst's"
    if read_rounding(case["attr-rounding-mode"]) and not dst.is_float:
        yield "stochastic rounding needs a float dst"
    yield from experts.contradictions(case)
    masks = runtime_masks(case)
    for tag, strides, mask in zip(TAGS, read_strides(case["strides"]), masks, strict=True):
        if mask and case[tag] == "any" and strides is None:
            yield f"run-time dims need a --{tag} other than any"
    src, weights = masks[:2]
    batch_dims = len(case.dims.dst) - 2
    if src >> batch_dims + 1 != weights >> batch_dims & 1:
        yield "the run-time masks disagree on K"
    if (src ^ weights) % 2**batch_dims:
        yield "the run-time masks disagree on a batch dim"


def _unsupported_features(case: Case) -> Iterator[str]:
    if read_sparse(case["encoding"]):
        yield "sparse tensors are out of scope"
    if (groups := read_experts(case["grouped"])) and groups.dim:
        yield "groups of experts along K are out of scope"
