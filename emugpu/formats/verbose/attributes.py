"""The attributes of a verbose line."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.attributes import (
    DYNAMIC_MODES,
    TENSOR_NAMES,
    OperandText,
    ParamText,
    PostOpText,
    Sizes,
    SumText,
    attributes_of,
    has_own_type,
)
from emugpu.formats.verbose.tensors import read_type
from emugpu.problem.attributes import PARAMS, Attributes
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import (
    BINARY_ALGORITHMS,
    ELTWISE_PARAMETERS,
    Dropout,
    Eltwise,
    Stochastic,
    Sum,
    as_f32,
    as_integer,
)
from emugpu.problem.tensor import TensorDesc

_ELTWISE_NAMES = {"gelu": "gelu_tanh", "soft_relu_v2": "soft_relu"}
_NO_EFFECT = ("scratchpad", "scratchpad-mode", "precomputed-reductions")
_RUNTIME_ZERO_POINT = -(2**31)
_SIZES = re.compile(r"\d+(?:x\d+)+")

MaskReader = Callable[[str, int], int]
"""Takes a tensor's name and a mask over the primitive's dims; returns a mask over the GEMM's."""


def read_items(field: str) -> dict[str, list[str]]:
    """Split the attributes field into each attribute's entries, by its name in v2.3 and later."""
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
    gemm_mask: MaskReader | None = None,
) -> Attributes:
    """A line's `Attributes`. `gemm_mask` translates masks over other dims than the GEMM's."""
    params: list[ParamText] = []
    post_ops: list[PostOpText] = []
    others: dict[str, Any] = {}
    dst = tensors["dst"]
    for name, entries in items.items():
        first = entries[0].partition(":")[0]
        if name == "oscale":
            params.append(_param("output_scale", entries[0].split(":")))
        elif name in ("scales", "zero-points"):
            for argument, *fields in (entry.split(":") for entry in entries):
                if argument not in TENSOR_NAMES:
                    raise Unsupported(f"{name} on {argument} are not supported")
                kind = "scale" if name == "scales" else "zero_point"
                params.append(_param(f"{TENSOR_NAMES[argument]}_{kind}", fields))
        elif name == "post-ops":
            post_ops = [_post_op(entry) for entry in entries]
        elif name == "dropout":
            notes.append("the log gives no dropout probability; 0.5 is assumed")
            mask = None if first == "undef" else TensorDesc(dst.shape, DType.U8)
            others["dropout"] = Dropout(0.5, 0, mask)
        elif name in ("fpmath", "acc", "acc-mode"):
            mode = None if first == "strict" else first
            others["fpmath" if name == "fpmath" else "accumulate"] = mode
        elif name == "deterministic":
            others["deterministic"] = first not in ("0", "false")
        elif name == "rounding-mode":
            is_random = any(entry.startswith("dst:stochastic") for entry in entries)
            others["rounding"] = Stochastic(0) if is_random else None
        elif name not in _NO_EFFECT:
            raise Unsupported(f"the attribute {name} is not supported")
    if tensors["src"].type.is_float and not tensors["weights"].type.is_float:
        others["apply_to_int"] = items.get("fpmath", [""])[0].endswith(":true")
    if any(isinstance(op, SumText) and has_own_type(op, dst.type) for op in post_ops):
        notes.append("a sum with its own type counts as the addition of another f32 tensor")
    if gemm_mask is not None:
        params = [_in_gemm_dims(param, gemm_mask) for param in params]
        for index, op in enumerate(post_ops):
            if isinstance(op, OperandText):
                post_ops[index] = OperandText(op.alg, op.type, gemm_mask("dst", op.mask))

    def operand(name: str, shape: Sizes, type_: str, tag: str, strides: Sizes | None) -> TensorDesc:
        if strides is not None and len(strides) == len(shape):
            return TensorDesc(shape, type_, strides)
        if strides is not None or not tag.islower() or (tag != "any" and len(tag) != len(shape)):
            notes.append(f"{name} is {tag} in the log; a plain layout is assumed")
            tag = "any"
        return TensorDesc(shape, type_, tag=tag)

    shapes = {name: desc.shape for name, desc in tensors.items()}
    return attributes_of(shapes, dst.type, params, post_ops, operand, **others)


def _in_gemm_dims(param: ParamText, gemm_mask: MaskReader) -> ParamText:
    """The parameter with its mask and groups over the GEMM's dims, in place of the layer's."""
    tensor = PARAMS[param.name]
    groups = param.groups[::-1] if tensor == "weights" else param.groups
    return replace(param, mask=gemm_mask(tensor, param.mask), groups=groups)


def _param(name: str, fields: list[str]) -> ParamText:
    """A scale or zero point, from a mask and then a value (v2) or a type and groups (v3)."""
    mask, *rest = fields or [""]
    is_zero_point = name.endswith("zero_point")
    param = ParamText(name, _mask(mask), "s32" if is_zero_point else "f32")
    for field in rest:
        if _SIZES.fullmatch(field):
            param = replace(param, groups=_sizes(field))
        elif field in DYNAMIC_MODES and name == "dst_scale":
            param = replace(param, dynamic=DYNAMIC_MODES[field])
        elif re.fullmatch(r"[a-z]+\d\w*", field):
            param = replace(param, type=read_type(field, name))
        elif field not in ("", "*", "host_scalar", "static_sazp", "undef"):
            value = _number(field)
            if not math.isnan(value) and not (is_zero_point and value == _RUNTIME_ZERO_POINT):
                known = as_integer(value, name) if is_zero_point else as_f32(value, name)
                param = replace(param, value=known, is_fixed=True)
    if 0 in param.groups:
        raise InvalidProblem(f"the {name} has a group of size 0")
    return param


def _post_op(entry: str) -> PostOpText:
    kind, *fields = entry.split(":")
    family, _, alg = kind.partition("_")
    if kind == "sum":
        return _sum(fields)
    if kind == "prelu":
        return OperandText(kind, "f32", _mask(fields[0] if fields else "0"))
    if family == "binary" and alg in (*BINARY_ALGORITHMS, "select"):
        if len(fields) < 2:
            raise InvalidProblem(f"the post-op {entry!r} lacks a type or a mask")
        tag = next((field for field in fields[2:] if field[:1].isalpha()), "any")
        strides = next((_sizes(field) for field in fields[2:] if _SIZES.fullmatch(field)), None)
        type_ = read_type(fields[0], "a post-op's operand")
        return OperandText(alg, type_, _mask(fields[1]), tag, strides)
    alg = re.sub(r"(?:_use)?_dst(?:_for_bwd)?$", "", _ELTWISE_NAMES.get(alg, alg))
    if family != "eltwise" or alg not in ELTWISE_PARAMETERS:
        raise Unsupported(f"the post-op {kind} is not supported")
    alpha, beta, scale = [*map(_number, fields), *(0.0, 0.0, 1.0)[len(fields) :]][:3]
    if alg in ("hardswish", "soft_relu") and alpha == beta == 0:  # in v2 they have no parameters
        return Eltwise(alg, scale=scale)
    return Eltwise(alg, alpha, beta, scale)


def _sum(fields: list[str]) -> SumText:
    type_ = None
    if fields and re.fullmatch(r"[a-z]+\d\w*", fields[-1]):
        type_ = read_type(fields.pop(), "the sum")
    scale, zero_point = [*map(_number, fields), *(1.0, 0.0)[len(fields) :]][:2]
    return SumText(Sum(scale, as_integer(zero_point, "the sum's zero point")), type_)


def _sizes(text: str) -> Sizes:
    return tuple(map(int, text.split("x")))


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
