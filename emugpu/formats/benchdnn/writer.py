"""From a `Problem` to benchdnn's text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from string import ascii_lowercase

import numpy as np

from emugpu.errors import Unsupported
from emugpu.formats.benchdnn.attributes import POLICY_MASKS
from emugpu.formats.benchdnn.case import Case
from emugpu.formats.benchdnn.dims import Dims
from emugpu.formats.benchdnn.options import TAGS
from emugpu.problem.attributes import PARAMS, SCALES, ZERO_POINTS, Param
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import Binary, Eltwise, PostOp, Sum
from emugpu.problem.problem import Problem, label
from emugpu.problem.tags import dense_strides
from emugpu.problem.tensor import TensorDesc, format_shape, varying_dims

STAND_IN_SCALE, STAND_IN_ZERO_POINT = 0.5, 1
"""For values that are only known at run time."""

_POLICIES = {
    mask: policy
    for policy, mask in POLICY_MASKS.items()
    if policy == "common" or policy.startswith("per_dim")
}


def benchdnn_text(problem: Problem, name: str = "") -> str:
    """The options and the problem, on one line. Put `--reset` before it in a batch file.

    The spelling is v3's, unless the problem has something that only v2 can say.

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
    if problem.bias is not None:
        options |= {"bia_dt": str(problem.bias.type), "bia_mask": str(_mask(problem.bias))}
    if attrs.output_scale is not None:
        options["attr-oscale"] = _param("output_scale", attrs.output_scale, v2)
    options["attr-scales"] = _params(params, SCALES, v2=False)
    options["attr-zero-points"] = _params(params, ZERO_POINTS, v2)
    options["attr-post-ops"] = "+".join(_post_op(op, v2) for op in attrs.post_ops)
    if attrs.dropout is not None:
        seed = np.uint32(attrs.dropout.seed).astype(np.int32)
        options["attr-dropout"] = f"{_number(attrs.dropout.p)}:{seed}"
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
    """The tag that gives these strides. Those of batch dims of size 1 do not matter."""
    order = sorted(range(desc.ndim), key=lambda dim: (-desc.strides[dim], desc.shape[dim] == 1))
    telling = [dim for dim in order if desc.shape[dim] != 1 or dim >= desc.ndim - 2]
    for candidate in (range(desc.ndim), sorted(set(order) - set(telling)) + telling):
        dense = dense_strides(desc.shape, candidate, desc.blocks)
        if all(dense[dim] == desc.strides[dim] for dim in telling):
            letters = ascii_lowercase
            split = dict(desc.blocks)
            outer = (letters[dim].upper() if dim in split else letters[dim] for dim in candidate)
            return "".join([*outer, *(f"{size}{letters[dim]}" for dim, size in desc.blocks)])
    return None


def _mask(desc: TensorDesc) -> int:
    return sum(1 << dim for dim in varying_dims(desc))


def _number(value: float) -> str:
    """The shortest text of the f32, without a +, which benchdnn would split at."""
    return str(np.float32(value)).removesuffix(".0").replace("+", "")


def _params(params: Mapping[str, Param], names: Iterable[str], v2: bool) -> str:
    present = (name for name in names if name in params)
    return "+".join(f"{PARAMS[name][:3]}:{_param(name, params[name], v2)}" for name in present)


def _param(name: str, param: Param, v2: bool) -> str:
    is_scale, mask = name not in ZERO_POINTS, _mask(param.desc)
    last_dim = mask == 1 << param.desc.ndim - 1 and (is_scale or not v2)
    policy = "per_oc" if last_dim and name != "dst_zero_point" else _POLICIES.get(mask)
    if policy is None:
        raise Unsupported(f"benchdnn has no policy for the shape of {label(name)}")
    fields = [policy]
    if v2 or not mask:
        stand_in = STAND_IN_SCALE if is_scale else STAND_IN_ZERO_POINT
        value = stand_in if param.value is None else param.value
        if is_scale and not 0 <= value < np.inf:
            raise Unsupported(f"benchdnn takes no scale of {value:g}")
        star = "*" if v2 and param.value is None else ""
        fields.append((_number(value) if is_scale else str(int(value))) + star)
    if param.desc.type != (DType.F32 if is_scale else DType.S32):
        fields.append(str(param.desc.type))
    return ":".join(fields)


def _post_op(op: PostOp, v2: bool) -> str:
    if isinstance(op, Sum):
        return _without_defaults(["sum", _number(op.scale), str(op.zero_point)], ["1", "0"])
    if isinstance(op, Eltwise):
        numbers = [op.alpha, op.beta, op.scale]
        if v2 and op.alg in ("hardswish", "soft_relu"):
            if op != Eltwise(op.alg, scale=op.scale):
                raise Unsupported(
                    f"benchdnn v2, which the rest needs, has no parameters for {op.alg}"
                )
            numbers[:2] = 0, 0
        return _without_defaults([op.alg, *map(_number, numbers)], ["0", "0", "1"])
    if isinstance(op, Binary):
        fields = [op.alg, str(op.operand.type), _policy_or_mask(op.operand)]
        return _without_defaults(fields, ["common"])
    return _without_defaults(["prelu", _policy_or_mask(op.weights)], ["common"])


def _policy_or_mask(desc: TensorDesc) -> str:
    mask = _mask(desc)
    return _POLICIES.get(mask, "per_tensor" if mask == 2**desc.ndim - 1 else str(mask))


def _without_defaults(fields: list[str], defaults: list[str]) -> str:
    """Drop the trailing fields that hold their defaults."""
    for default in reversed(defaults):
        if fields[-1] != default:
            break
        fields.pop()
    return ":".join(fields)
