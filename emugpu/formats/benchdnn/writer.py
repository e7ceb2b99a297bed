"""Writes a `Problem` as benchdnn options."""

from __future__ import annotations

import re
from collections.abc import Iterable
from string import ascii_lowercase

import numpy as np

from emugpu.errors import Unsupported
from emugpu.formats.attributes import (
    DYNAMIC_MODES,
    groups_text,
    mask_of,
    modes_text,
    number_text,
    sum_text,
    without_defaults,
)
from emugpu.formats.benchdnn.attributes import POLICY_MASKS
from emugpu.formats.benchdnn.case import Case
from emugpu.formats.benchdnn.dims import Dims
from emugpu.formats.benchdnn.options import TAGS
from emugpu.problem.attributes import PARAMS, SCALES, ZERO_POINTS, Attributes, Param
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import Binary, Eltwise, PostOp, PRelu, Sum
from emugpu.problem.problem import Problem, label
from emugpu.problem.tags import dense_strides
from emugpu.problem.tensor import TensorDesc, format_shape

STAND_IN_SCALE, STAND_IN_ZERO_POINT = 0.5, 1
"""Placeholders for scales and zero points whose values are only known at run time."""

_POLICIES = {
    mask: policy
    for policy, mask in POLICY_MASKS.items()
    if policy == "common" or policy.startswith("per_dim")
}


def benchdnn_text(problem: Problem, name: str = "") -> str:
    """The options and the problem, on one line. Put `--reset` before it in a batch file.

    The syntax is v3's, unless the problem has something that only v2 can express.

    Raises:
        Unsupported: benchdnn has no spelling for the problem.
    """
    if problem.has_runtime_dims or problem.window is not None:
        raise Unsupported("benchdnn's text needs a plain matmul whose sizes are all known")
    attrs = problem.attrs
    params = attrs.params()
    v2 = (
        attrs.output_scale is not None
        or any(param.value is not None for key, param in params.items() if key in ZERO_POINTS)
        or any(isinstance(op, Eltwise) and op.scale != 1 for op in attrs.post_ops)
    )
    tensors = (problem.src, problem.weights, problem.dst)
    options = _types(tensors, v2) | _layouts(tensors)
    if not v2:
        options |= {f"attr-{name}": text for name, text in modes_text(problem).items()}
        if attrs.rounding:
            options["attr-rounding-mode"] += f":{attrs.rounding.seed}"
    if problem.bias is not None:
        options |= {"bia_dt": str(problem.bias.type), "bia_mask": str(mask_of(problem.bias))}
    if attrs.output_scale is not None:
        options["attr-oscale"] = _param("output_scale", attrs.output_scale, v2)
    options["attr-scales"] = _params(attrs, SCALES, v2=False)
    options["attr-zero-points"] = _params(attrs, ZERO_POINTS, v2)
    options["attr-post-ops"] = "+".join(_post_op(op, v2) for op in attrs.post_ops)
    if attrs.dropout is not None:
        seed = np.uint32(attrs.dropout.seed).astype(np.int32)
        options["attr-dropout"] = f"{number_text(attrs.dropout.p)}:{seed}"
    one_token = re.sub(r"\s|\\$", "_", name)
    dims = Dims(problem.src.shape, problem.weights.shape, problem.dst.shape, one_token)
    return str(Case(dims, options, v2))


def _types(tensors: Iterable[TensorDesc], v2: bool) -> dict[str, str]:
    types = [str(desc.type) for desc in tensors]
    if len(set(types)) == 1 and (not v2 or types[0] in ("f32", "f16")):
        types = types[:1]
    return {"cfg": "".join(types)} if v2 else {"dt": ":".join(types)}


def _layouts(tensors: Iterable[TensorDesc]) -> dict[str, str]:
    options, strides = {}, []
    for option, desc in zip(TAGS, tensors, strict=True):
        tag = _tag(desc)
        if tag is None and (desc.blocks or min(desc.strides) < 0):
            raise Unsupported(f"benchdnn has no spelling for the layout of {desc}")
        options[option] = tag or ""
        strides.append("" if tag else format_shape(desc.strides))
    return options | {"strides": ":".join(strides)}


def _tag(desc: TensorDesc) -> str | None:
    """The tag that gives these strides. The strides of size-1 batch dims are ignored."""
    order = sorted(range(desc.ndim), key=lambda dim: (-desc.strides[dim], desc.shape[dim] == 1))
    significant = [dim for dim in order if desc.shape[dim] != 1 or dim >= desc.ndim - 2]
    for candidate in (range(desc.ndim), sorted(set(order) - set(significant)) + significant):
        dense = dense_strides(desc.shape, candidate, desc.blocks)
        if all(dense[dim] == desc.strides[dim] for dim in significant):
            letters = ascii_lowercase
            split = dict(desc.blocks)
            outer = (letters[dim].upper() if dim in split else letters[dim] for dim in candidate)
            return "".join([*outer, *(f"{size}{letters[dim]}" for dim, size in desc.blocks)])
    return None


def _params(attrs: Attributes, names: Iterable[str], v2: bool) -> str:
    return "+".join(
        f"{PARAMS[name][:3]}:{_param(name, param, v2, attrs.dynamic_scale)}"
        for name, param in attrs.params().items()
        if name in names
    )


def _param(name: str, param: Param, v2: bool, dynamic: str | None = None) -> str:
    is_scale, mask = name not in ZERO_POINTS, mask_of(param.desc)
    if dynamic and name == "dst_scale":
        if max(param.groups[:-2], default=1) > 1:
            raise Unsupported("benchdnn has no dynamic scale with groups along a batch dim")
        policy = {ours: theirs for theirs, ours in DYNAMIC_MODES.items()}[dynamic]
        groups = (param.group(axis) or 2**31 - 1 for axis in (-2, -1))
        return f"{policy}:{param.desc.type}:{'x'.join(map(str, groups))}"
    if mask == 1 << param.desc.ndim - 1 and (is_scale or not v2):
        policy = "per_oc"
    elif not v2:  # in v3, per_dim_1 means the last dim, so mask 2 is written as a number
        policy = str(mask) if mask == 2 or mask not in _POLICIES else _POLICIES[mask]
    elif mask in _POLICIES:
        policy = _POLICIES[mask]
    else:
        raise Unsupported(f"benchdnn has no policy for the shape of {label(name)}")
    fields = [policy]
    if v2 or not mask:
        stand_in = STAND_IN_SCALE if is_scale else STAND_IN_ZERO_POINT
        value = stand_in if param.value is None else param.value
        if is_scale and not 0 <= value < np.inf:
            raise Unsupported(f"benchdnn takes no scale of {value:g}")
        star = "*" if v2 and param.value is None else ""
        fields.append((number_text(value) if is_scale else str(int(value))) + star)
    if param.groups or param.desc.type != (DType.F32 if is_scale else DType.S32):
        fields.append(str(param.desc.type))
    return ":".join(fields + groups_text(param))


def _post_op(op: PostOp, v2: bool) -> str:
    if isinstance(op, Sum):
        return sum_text(op)
    if isinstance(op, Eltwise):
        numbers = [op.alpha, op.beta, op.scale]
        if v2 and op.alg in ("hardswish", "soft_relu"):
            if op != Eltwise(op.alg, scale=op.scale):
                raise Unsupported(
                    f"benchdnn v2, which the rest needs, has no parameters for {op.alg}"
                )
            numbers[:2] = 0, 0
        return without_defaults([op.alg, *map(number_text, numbers)], ["0", "0", "1"])
    if isinstance(op, Binary):
        fields = [op.alg, str(op.operand.type), _policy_or_mask(op.operand), "any"]
        if op.operand.strides != dense_strides(op.operand.shape):
            fields[-1] = _tag(op.operand) or "any"
        return without_defaults(fields, ["common", "any"])
    if isinstance(op, PRelu):
        return without_defaults(["prelu", _policy_or_mask(op.weights)], ["common"])
    return f"select:{op.operand.type}.{_policy_or_mask(op.operand)}:{_policy_or_mask(op.condition)}"


def _policy_or_mask(desc: TensorDesc) -> str:
    mask = mask_of(desc)
    return _POLICIES.get(mask, "per_tensor" if mask == 2**desc.ndim - 1 else str(mask))
