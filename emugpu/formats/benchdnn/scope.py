"""Which cases are not run: those that benchdnn calls invalid, and those out of emugpu's scope."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from emugpu.formats.benchdnn.attributes import OperandText, SumText, read_stochastic
from emugpu.formats.benchdnn.case import Case
from emugpu.formats.benchdnn.lowering import param_shape, runtime_masks
from emugpu.formats.benchdnn.options import TAGS
from emugpu.formats.benchdnn.values import OUT_OF_SCOPE_TYPES, read_sparse, read_strides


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


def exclusion(case: Case) -> Exclusion | None:
    for reason, causes in (
        (Reason.DATA_TYPE_NOT_SUPPORTED, _foreign_types),
        (Reason.INVALID_CASE, _contradictions),
        (Reason.CASE_NOT_SUPPORTED, _foreign_features),
    ):
        for cause in causes(case):
            return Exclusion(reason, cause)
    return None


def _foreign_types(case: Case) -> Iterator[str]:
    types = [*case.types, case["bia_dt"].lower(), *(param.type for param in case.params)]
    types += [op.type for op in case.post_ops if isinstance(op, OperandText)]
    for type_ in types:
        if type_ in OUT_OF_SCOPE_TYPES:
            yield f"the type {type_} is out of scope"


def _contradictions(case: Case) -> Iterator[str]:
    integers = ("s8",) if case.v2 else ("s8", "u8", "s32")
    zero_points = [param for param in case.params if param.name.endswith("zero_point")]
    is_set = any(p.policy != "common" or p.value or p.starred for p in zero_points)
    if is_set and case.types[1] not in integers:
        yield f"zero points need {'s8' if case.v2 else 'integer'} weights"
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


def _foreign_features(case: Case) -> Iterator[str]:
    if read_sparse(case["encoding"]):
        yield "sparse tensors are out of scope"
    if read_stochastic(case["attr-rounding-mode"]):
        yield "rounding modes are out of scope"
    for param in case.params:
        if param.grouped:
            yield "grouped scales and zero points are out of scope"
        if sum(size != 1 for size in param_shape(case, param)) > 1:
            yield "scales and zero points along two axes are out of scope"
    for op in case.post_ops:
        if isinstance(op, SumText) and op.type not in (None, case.types[2]):
            yield "a sum with its own type is out of scope"
