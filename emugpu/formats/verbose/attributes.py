"""The attributes of a verbose line."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.verbose.tensors import masked_shape, read_type
from emugpu.problem.attributes import Attributes, Param
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import (
    BINARY_ALGORITHMS,
    ELTWISE_PARAMETERS,
    Binary,
    Dropout,
    Eltwise,
    PostOp,
    PRelu,
    Sum,
    as_f32,
    as_integer,
)
from emugpu.problem.tensor import TensorDesc, varying_dims

_TENSORS = {"src": "src", "src0": "src", "wei": "weights", "dst": "dst"}
_ELTWISE_NAMES = {"gelu": "gelu_tanh", "soft_relu_v2": "soft_relu"}
_NO_EFFECT = ("scratchpad", "scratchpad-mode", "deterministic")
_PERMISSIONS = ("fpmath", "acc", "acc-mode")
_RUNTIME_ZERO_POINT = -(2**31)


def read_items(field: str) -> dict[str, list[str]]:
    """Each attribute's entries, under the name that it has from v2.3 on."""
    if ";" not in field:
        pairs = (word.removeprefix("attr-").partition(":") for word in field.split())
        # A "+" before a digit belongs to a number, as in 3.4e+38.
        return {name: re.split(r"\+(?!\d)", value) for name, _, value in pairs}
    if not re.fullmatch(r"(?:\w+:(?:'[^']*'|[^;']*);)+", field := field.strip()):
        raise InvalidProblem(f"malformed attributes {field!r}")
    items = {}
    for name, value in re.findall(r"(\w+):('[^']*'|[^;']*);", field):
        entries = value.strip("'").split(";" if name == "post_ops" else "_")
        if any(entries):
            items[name.replace("_", "-")] = [entry for entry in entries if entry]
    return items


def read_attributes(
    items: Mapping[str, list[str]],
    tensors: Mapping[str, TensorDesc],
    notes: list[str],
    weights_swapped: bool = False,
) -> Attributes:
    """`weights_swapped` says that the masks of the weights count N before K."""
    found: dict[str, Any] = {}
    dst = tensors["dst"]
    for name, entries in items.items():
        if name == "oscale":
            found["output_scale"] = _param("output_scale", entries[0].split(":"), dst.shape)
        elif name in ("scales", "zero-points"):
            for argument, *fields in (entry.split(":") for entry in entries):
                if argument not in _TENSORS:
                    raise Unsupported(f"{name} on {argument} are not supported")
                tensor = _TENSORS[argument]
                if weights_swapped and tensor == "weights" and fields[:1] in (["1"], ["2"]):
                    fields[0] = str(3 - int(fields[0]))
                param = f"{tensor}_{'scale' if name == 'scales' else 'zero_point'}"
                found[param] = _param(param, fields, tensors[tensor].shape)
        elif name == "post-ops":
            found["post_ops"] = tuple(_post_op(entry, dst) for entry in entries)
        elif name == "dropout":
            notes.append("the log gives no dropout probability; 0.5 is assumed")
            found["dropout"] = Dropout(0.5, 0, TensorDesc(dst.shape, DType.U8))
        elif name in _PERMISSIONS:
            if not entries[0].startswith("strict"):
                notes.append(f"attr-{name}:{entries[0]} is not applied")
        elif name not in _NO_EFFECT:
            raise Unsupported(f"the attribute {name} is not supported")
    return Attributes(**found)


def _param(name: str, fields: list[str], shape: tuple[int, ...]) -> Param:
    """A mask, then either the value (v2), or the type and the groups (v3)."""
    mask, *rest = fields or [""]
    is_zero_point = name.endswith("zero_point")
    type_, value = DType.S32 if is_zero_point else DType.F32, None
    for field in rest:
        if re.fullmatch(r"\d+(?:x\d+)+", field):
            if set(field.split("x")) != {"1"}:
                raise Unsupported(f"a grouped {name} is not supported")
        elif re.fullmatch(r"[a-z]+\d\w*", field):
            type_ = read_type(field, name)
        elif field not in ("", "*", "host_scalar"):
            value = _number(field)
    desc = TensorDesc(masked_shape(shape, _mask(mask)), type_)
    if len(varying_dims(desc)) > 1:
        raise Unsupported(f"a {name} along two axes is not supported")
    if value is None or math.isnan(value) or varying_dims(desc):
        return Param(desc)
    if not is_zero_point:
        return Param(desc, as_f32(value, name))
    return Param(desc, None if value == _RUNTIME_ZERO_POINT else as_integer(value, name))


def _post_op(entry: str, dst: TensorDesc) -> PostOp:
    kind, *fields = entry.split(":")
    family, _, alg = kind.partition("_")
    if kind == "sum":
        return _sum(fields, dst)
    if kind == "prelu":
        return PRelu(_operand(dst, "f32", fields[0] if fields else "0"))
    if family == "binary" and alg in BINARY_ALGORITHMS:
        if len(fields) < 2:
            raise InvalidProblem(f"the post-op {entry!r} lacks a type or a mask")
        return Binary(alg, _operand(dst, *fields[:2]))
    alg = re.sub(r"(?:_use)?_dst(?:_for_bwd)?$", "", _ELTWISE_NAMES.get(alg, alg))
    if family != "eltwise" or alg not in ELTWISE_PARAMETERS:
        raise Unsupported(f"the post-op {kind} is not supported")
    alpha, beta, scale = [*map(_number, fields), *(0.0, 0.0, 1.0)[len(fields) :]][:3]
    if alg in ("hardswish", "soft_relu") and alpha == beta == 0:  # v2's had no parameters
        return Eltwise(alg, scale=scale)
    return Eltwise(alg, alpha, beta, scale)


def _sum(fields: list[str], dst: TensorDesc) -> Sum:
    if fields and re.fullmatch(r"[a-z]+\d\w*", fields[-1]):
        *fields, type_ = fields
        if type_ != dst.type:
            raise Unsupported("a sum with its own type is not supported")
    scale, zero_point = [*map(_number, fields), *(1.0, 0.0)[len(fields) :]][:2]
    return Sum(scale, as_integer(zero_point, "the sum's zero point"))


def _operand(dst: TensorDesc, type_: str, mask: str) -> TensorDesc:
    return TensorDesc(masked_shape(dst.shape, _mask(mask)), read_type(type_, "a post-op's operand"))


def _mask(text: str) -> int:
    if text == "common":
        return 0
    if not re.fullmatch(r"-?\d{1,10}", text):
        raise InvalidProblem(f"malformed mask {text!r}")
    return int(text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InvalidProblem(f"malformed number {text!r}") from None
