"""The values of the `--attr-` options. Every version's spelling is read."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import NamedTuple

from emugpu.errors import InvalidProblem
from emugpu.formats.attributes import (
    DYNAMIC_MODES,
    EVERY_DIM,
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

_TENSORS = {"src": "src", "src0": "src", "wei": "weights", "dst": "dst"}
_S32 = (-(2**31), 2**31 - 1)


_PARAM_POLICIES = POLICY_MASKS | {"host_scalar": 0} | dict.fromkeys(DYNAMIC_MODES, EVERY_DIM)


class Policy(NamedTuple):
    """A scale or a zero point as it was spelled, before a problem's rank settles its mask."""

    policy: str
    text: ParamText
    starred: bool  # v2's mark of a value that is given at run time


class FpMath(NamedTuple):
    mode: str | None
    applies_to_integers: bool


def _parts(text: str) -> list[list[str]]:
    """The fields of each part of an attribute. The + of an exponent joins no parts."""
    parts = [part.split(":") for part in re.split(r"(?<![0-9.][eE])\+", text)] if text else []
    if any("" in fields for fields in parts):
        raise InvalidProblem("a field is empty; look for a stray : or +")
    return parts


def _filled(fields: list[str], defaults: tuple[str, ...], form: str, needed: int = 0) -> list[str]:
    if not needed <= len(fields) <= len(defaults):
        raise InvalidProblem(f"expected {form}")
    return [*fields, *defaults[len(fields) :]]


def _read_param(name: str, fields: list[str]) -> Policy:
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
    dynamic = DYNAMIC_MODES.get(policy) if name == "dst_scale" else None  # a factor's are given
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
    type_, sizes = _filled(rest, ("f32" if is_scale else "s32", "1"), form)
    type_, groups = read_type(type_), read_sizes(sizes)
    if not is_scale and type_[0] not in "su":
        raise InvalidProblem(f"a zero point's type is {type_}; expected an integer type")
    if 0 in groups:
        raise InvalidProblem(f"the groups are {sizes}; expected sizes of at least 1")
    text = ParamText(name, mask, type_, value, False, groups, dynamic)
    return Policy(policy, text, starred)


def _read_params(text: str, kind: str) -> tuple[Policy, ...]:
    names = [f"{_TENSORS[one_of(part[0], _TENSORS, 'tensor')]}_{kind}" for part in _parts(text)]
    by_name = dict(zip(names, _parts(text), strict=True))
    return tuple(_read_param(name, fields[1:]) for name, fields in by_name.items())


def read_reductions(text: str) -> tuple[Policy, ...]:
    """`--attr-precomputed-reductions`: sums of src that save a kernel time, and change nothing."""
    return _read_params(text, "reduction")


@lru_cache(maxsize=256)
def read_output_scale(text: str) -> tuple[Policy, ...]:
    if len(_parts(text)) > 1:
        raise InvalidProblem("expected one POLICY[:VALUE[*]]")
    return tuple(_read_param("output_scale", fields) for fields in _parts(text))


@lru_cache(maxsize=256)
def read_scales(text: str) -> tuple[Policy, ...]:
    return _read_params(text, "scale")


@lru_cache(maxsize=256)
def read_zero_points(text: str) -> tuple[Policy, ...]:
    return _read_params(text, "zero_point")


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
        scale, zero, type_ = _filled(fields, ("1", "0", ""), "sum[:SCALE[:ZERO_POINT][:TYPE]]")
        op = Sum(read_number(scale), read_integer(zero, *_S32))
        return SumText(op, read_type(type_) if type_ else None)
    if alg == "prelu":
        (policy,) = _filled(fields, ("common",), "prelu[:POLICY]")
        return OperandText(alg, "f32", _read_mask(policy))
    if alg in BINARY_ALGORITHMS:
        form = f"{alg}:TYPE[:POLICY or MASK[:TAG[:STRIDES]]]"
        type_, policy, tag, strides = _filled(fields, ("", "common", "any", ""), form, needed=1)
        tag = "any" if tag == "grouped" else read_tag(tag)
        steps = read_sizes(strides) if strides else None
        return OperandText(alg, read_type(type_), _read_mask(policy), tag, steps)
    if alg == "select":
        form = "select:TYPE[.POLICY[.TAG]][:POLICY[.TAG]]"
        operand, condition = _filled(fields, ("", "per_tensor"), form, needed=1)
        type_, policy, tag = _filled(operand.split("."), ("", "common", "any"), form)
        varies, layout = _filled(condition.split("."), ("", "any"), form)
        masks = _read_mask(policy), _read_mask(varies)
        return OperandText(
            alg, read_type(type_), masks[0], read_tag(tag), None, masks[1], read_tag(layout)
        )
    numbers = _filled(fields, ("0", "0", "1"), f"{quoted(alg)} to have at most three numbers")
    alpha, beta, factor = map(read_number, numbers)
    if v2 and alg in ("hardswish", "soft_relu"):  # they had no parameters then
        return Eltwise(alg, scale=factor)
    return Eltwise(alg, alpha, beta, factor if v2 else 1.0)


def _read_mask(text: str) -> int:
    if is_integer(text):
        return read_integer(text)
    return POLICY_MASKS[one_of(text, POLICY_MASKS, "policy")]


def read_dropout(text: str) -> tuple[Dropout, str | None] | None:
    """The dropout, and its mask's tag if it has a mask. An offset into the stream is not used."""
    if not text:
        return None
    form = "P[:SEED[:TAG[:OFFSET[:BOOL]]]]"
    p, seed, tag, offset, on_host = _filled(text.split(":"), ("", "0", "any", "0", "0"), form)
    read_integer(offset)
    read_flag(on_host)
    dropout = Dropout(read_number(p), read_integer(seed, -(2**63)) % 2**32)
    return dropout, None if tag == "undef" else read_tag(tag)


def read_fpmath(text: str) -> FpMath:
    mode, for_integers = _filled(text.split(":"), ("", "false"), "MODE[:BOOL]")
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
        tensor, mode, seed = _filled(fields, ("", "", "0"), form, needed=2)
        is_random = one_of(mode, ("environment", "stochastic"), "rounding mode") == "stochastic"
        if tensor.lower() == "dst" and is_random:
            rounding = Stochastic(read_integer(seed, _S32[0], 2**32 - 1))
    return rounding
