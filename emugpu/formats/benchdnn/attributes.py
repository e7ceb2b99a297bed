"""Parses the values of the `--attr-` options, in the syntax of every benchdnn version."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import NamedTuple

from emugpu.errors import InvalidProblem
from emugpu.formats.attributes import (
    DYNAMIC_MODES,
    EVERY_DIM,
    TENSOR_NAMES,
    OperandText,
    ParamText,
    PostOpText,
    SumText,
)
from emugpu.formats.benchdnn.values import (
    is_integer,
    one_of,
    quoted,
    read_flag,
    read_integer,
    read_number,
    read_sizes,
    read_tag,
    read_type,
)
from emugpu.problem.post_ops import (
    BINARY_ALGORITHMS,
    MAX_POST_OPS,
    Dropout,
    Eltwise,
    Stochastic,
    Sum,
    as_f32,
)

POLICY_MASKS = {
    "common": 0,
    "per_oc": 2,
    "per_ocic": 3,
    "per_dim_0": 1,
    "per_dim_1": 2,
    "per_dim_01": 3,
    "per_dim_2": 4,
    "per_dim_3": 8,
    "per_w": 8,
    "per_mb_w": 9,
    "per_spatial": 12,
    "per_mb_spatial": 13,
    "per_tensor": EVERY_DIM,
}

_S32 = (-(2**31), 2**31 - 1)
_PARAM_POLICIES = POLICY_MASKS | {"host_scalar": 0} | dict.fromkeys(DYNAMIC_MODES, EVERY_DIM)


class PolicyText(NamedTuple):
    """A parsed scale or zero point, whose mask is not yet adjusted to the problem's rank."""

    policy: str
    text: ParamText
    starred: bool  # in v2, a * marks a value that is given at run time


class FpMath(NamedTuple):
    mode: str | None
    applies_to_integers: bool


def _parts(text: str) -> list[list[str]]:
    """Split an attribute at each "+" that is not in an exponent, and each part at its colons."""
    parts = [part.split(":") for part in re.split(r"(?<![0-9.][eE])\+", text)] if text else []
    if any("" in fields for fields in parts):
        raise InvalidProblem("a field is empty; look for a stray : or +")
    return parts


def _with_defaults(
    fields: list[str], defaults: tuple[str, ...], form: str, needed: int = 0
) -> list[str]:
    if not needed <= len(fields) <= len(defaults):
        raise InvalidProblem(f"expected {form}")
    return [*fields, *defaults[len(fields) :]]


def _read_param(name: str, fields: list[str]) -> PolicyText:
    is_scale = name.endswith("scale")
    form = "POLICY[:VALUE][:TYPE[:GROUPS]]"
    if not fields:
        raise InvalidProblem(f"expected {form} after the tensor")
    policy, rest = fields[0], fields[1:]
    if is_integer(policy):
        mask = read_integer(policy)
    else:
        policy = one_of(policy, _PARAM_POLICIES, "policy")
        mask = _PARAM_POLICIES[policy]
    if policy in DYNAMIC_MODES and not is_scale:
        raise InvalidProblem(f"the policy {policy} is for scales only")
    # Only dst's scale can be computed. The scales of src and the weights are always inputs.
    dynamic = DYNAMIC_MODES.get(policy) if name == "dst_scale" else None
    value, starred = None, False
    if rest and not rest[0][0].isalpha():
        number, rest = rest[0], rest[1:]
        starred, number = number.endswith("*"), number.removesuffix("*")
        value = as_f32(read_number(number), name) if is_scale else read_integer(number, *_S32)
        if is_scale and not 0 <= value < math.inf:
            raise InvalidProblem(f"expected a finite scale of at least 0, not {quoted(number)}")
    elif name == "output_scale":
        value = 1.0
    elif mask == 0:
        raise InvalidProblem(f"the {policy} policy needs a value, as in src:{policy}:2")
    type_, sizes = _with_defaults(rest, ("f32" if is_scale else "s32", "1"), form)
    type_, groups = read_type(type_), read_sizes(sizes)
    if not is_scale and type_[0] not in "su":
        raise InvalidProblem(f"a zero point's type is {type_}; expected an integer type")
    if 0 in groups:
        raise InvalidProblem(f"the groups are {sizes}; expected sizes of at least 1")
    text = ParamText(name, mask, type_, value, False, groups, dynamic)
    return PolicyText(policy, text, starred)


@lru_cache(maxsize=512)
def read_params(text: str, kind: str) -> tuple[PolicyText, ...]:
    """Parse a list such as src:common:2+wei:per_oc. `kind` is scale, zero_point or reduction."""
    last = {TENSOR_NAMES[one_of(x[0], TENSOR_NAMES, "tensor")]: x[1:] for x in _parts(text)}
    return tuple(_read_param(f"{tensor}_{kind}", fields) for tensor, fields in last.items())


@lru_cache(maxsize=256)
def read_output_scale(text: str) -> tuple[PolicyText, ...]:
    if len(_parts(text)) > 1:
        raise InvalidProblem("expected one POLICY[:VALUE[*]]")
    return tuple(_read_param("output_scale", fields) for fields in _parts(text))


@lru_cache(maxsize=256)
def read_post_ops(text: str, v2: bool = False) -> tuple[PostOpText, ...]:
    parts = _parts(text)
    if len(parts) > MAX_POST_OPS:
        raise InvalidProblem(f"{len(parts)} post-ops; expected at most {MAX_POST_OPS}")
    return tuple(_read_post_op(fields, v2) for fields in parts)


def _read_post_op(part: list[str], v2: bool) -> PostOpText:
    alg, fields = re.sub("^(eltwise|binary)_", "", part[0].lower()), part[1:]
    if alg == "sum":
        if len(fields) == 2 and fields[1][0].isalpha():
            fields = [fields[0], "0", fields[1]]
        scale, zero, type_ = _with_defaults(
            fields, ("1", "0", ""), "sum[:SCALE[:ZERO_POINT][:TYPE]]"
        )
        op = Sum(read_number(scale), read_integer(zero, *_S32))
        return SumText(op, read_type(type_) if type_ else None)
    if alg == "prelu":
        (policy,) = _with_defaults(fields, ("common",), "prelu[:POLICY]")
        return OperandText(alg, "f32", _read_mask(policy))
    if alg in BINARY_ALGORITHMS:
        form = f"{alg}:TYPE[:POLICY or MASK[:TAG[:STRIDES]]]"
        type_, policy, tag, strides = _with_defaults(
            fields, ("", "common", "any", ""), form, needed=1
        )
        tag = "any" if tag == "grouped" else read_tag(tag)
        steps = read_sizes(strides) if strides else None
        return OperandText(alg, read_type(type_), _read_mask(policy), tag, steps)
    if alg == "select":
        form = "select:TYPE[.POLICY[.TAG]][:POLICY[.TAG]]"
        operand, condition = _with_defaults(fields, ("", "per_tensor"), form, needed=1)
        type_, policy, tag = _with_defaults(operand.split("."), ("", "common", "any"), form)
        varies, layout = _with_defaults(condition.split("."), ("", "any"), form)
        masks = _read_mask(policy), _read_mask(varies)
        return OperandText(
            alg, read_type(type_), masks[0], read_tag(tag), None, masks[1], read_tag(layout)
        )
    numbers = _with_defaults(
        fields, ("0", "0", "1"), f"{quoted(alg)} to have at most three numbers"
    )
    alpha, beta, factor = map(read_number, numbers)
    if v2 and alg in ("hardswish", "soft_relu"):  # in v2 they have no parameters
        return Eltwise(alg, scale=factor)
    return Eltwise(alg, alpha, beta, factor if v2 else 1.0)


def _read_mask(text: str) -> int:
    if is_integer(text):
        return read_integer(text)
    return POLICY_MASKS[one_of(text, POLICY_MASKS, "policy")]


def read_dropout(text: str) -> tuple[Dropout, str | None] | None:
    """The dropout, and its mask's tag if it has a mask. The OFFSET field is ignored."""
    if not text:
        return None
    form = "P[:SEED[:TAG[:OFFSET[:BOOL]]]]"
    p, seed, tag, offset, on_host = _with_defaults(
        text.split(":"), ("", "0", "any", "0", "0"), form
    )
    read_integer(offset)
    read_flag(on_host)
    dropout = Dropout(read_number(p), read_integer(seed, -(2**63)) % 2**32)
    return dropout, None if tag == "undef" else read_tag(tag)


def read_fpmath(text: str) -> FpMath:
    mode, for_integers = _with_defaults(text.split(":"), ("", "false"), "MODE[:BOOL]")
    mode = one_of(mode, ("strict", "bf16", "f16", "tf32", "any"), "mode")
    return FpMath(None if mode == "strict" else mode, read_flag(for_integers))


def read_accumulation(text: str) -> str | None:
    """`--attr-acc-mode` as `matmul`'s `accumulate`; None for the default, strict."""
    mode = one_of(text, ("strict", "relaxed", "any", "f32", "s32", "f16"), "mode")
    return None if mode == "strict" else mode


def read_rounding(text: str) -> Stochastic | None:
    """`--attr-rounding-mode`. Of a matmul's tensors, only dst is rounded."""
    form, rounding = "ARG:MODE[:SEED]", None
    for fields in _parts(text):
        tensor, mode, seed = _with_defaults(fields, ("", "", "0"), form, needed=2)
        is_random = one_of(mode, ("environment", "stochastic"), "rounding mode") == "stochastic"
        if tensor.lower() == "dst" and is_random:
            rounding = Stochastic(read_integer(seed, _S32[0], 2**32 - 1))
    return rounding
