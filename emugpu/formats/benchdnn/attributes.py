"""The values of the `--attr-` options. Both versions' spellings are read."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from emugpu.errors import InvalidProblem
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
    "per_tensor": -1,
}

_TENSORS = {"src": "src", "src0": "src", "wei": "weights", "dst": "dst"}
_S32 = (-(2**31), 2**31 - 1)


@dataclass(frozen=True)
class ParamText:
    """A scale or a zero point. `starred` is v2's mark of a value given at run time."""

    name: str
    policy: str
    type: str
    value: float | None = None
    starred: bool = False
    grouped: bool = False


@dataclass(frozen=True)
class SumText:
    op: Sum
    type: str | None


@dataclass(frozen=True)
class OperandText:
    """A binary post-op, or a prelu."""

    alg: str
    type: str
    mask: int
    tag: str = "any"


PostOpText = SumText | Eltwise | OperandText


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


def _read_param(name: str, fields: list[str]) -> ParamText:
    is_scale = name.endswith("scale")
    form = "POLICY[:VALUE][:TYPE[:GROUPS]]"
    if not fields:
        raise InvalidProblem(f"expected {form} after the tensor")
    policy, rest = one_of(fields[0], POLICY_MASKS, "policy"), fields[1:]
    value, starred = None, False
    if rest and not rest[0][0].isalpha():
        number, rest = rest[0], rest[1:]
        starred, number = number.endswith("*"), number.removesuffix("*")
        value = as_f32(read_number(number), name) if is_scale else read_integer(number, *_S32)
        if is_scale and not 0 <= value < math.inf:
            raise InvalidProblem(f"expected a finite scale of at least 0, not {quoted(number)}")
    elif name == "output_scale":
        value = 1.0
    elif policy == "common":
        raise InvalidProblem("the common policy needs a value, as in src:common:2")
    type_, groups = _filled(rest, ("f32" if is_scale else "s32", "1"), form)
    if not is_scale and read_type(type_) in ("f32", "f16", "bf16"):
        raise InvalidProblem(f"a zero point's type is {type_}; expected an integer type")
    return ParamText(name, policy, read_type(type_), value, starred, max(read_sizes(groups)) > 1)


def _read_params(text: str, kind: str) -> tuple[ParamText, ...]:
    names = [f"{_TENSORS[one_of(part[0], _TENSORS, 'tensor')]}_{kind}" for part in _parts(text)]
    by_name = dict(zip(names, _parts(text), strict=True))
    return tuple(_read_param(name, fields[1:]) for name, fields in by_name.items())


@lru_cache(maxsize=256)
def read_output_scale(text: str) -> tuple[ParamText, ...]:
    if len(_parts(text)) > 1:
        raise InvalidProblem("expected one POLICY[:VALUE[*]]")
    return tuple(_read_param("output_scale", fields) for fields in _parts(text))


@lru_cache(maxsize=256)
def read_scales(text: str) -> tuple[ParamText, ...]:
    return _read_params(text, "scale")


@lru_cache(maxsize=256)
def read_zero_points(text: str) -> tuple[ParamText, ...]:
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
        form = f"{alg}:TYPE[:POLICY or MASK[:TAG]]"
        type_, policy, tag = _filled(fields, ("", "common", "any"), form, needed=1)
        return OperandText(alg, read_type(type_), _read_mask(policy), read_tag(tag))
    numbers = _filled(fields, ("0", "0", "1"), f"{quoted(alg)} to have at most three numbers")
    alpha, beta, factor = map(read_number, numbers)
    if v2 and alg in ("hardswish", "soft_relu"):  # they had no parameters then
        return Eltwise(alg, scale=factor)
    return Eltwise(alg, alpha, beta, factor if v2 else 1.0)


def _read_mask(text: str) -> int:
    if is_integer(text):
        return read_integer(text)
    return POLICY_MASKS[one_of(text, POLICY_MASKS, "policy")]


def read_dropout(text: str) -> tuple[Dropout, str] | None:
    """The dropout, and its mask's tag."""
    if not text:
        return None
    p, seed, tag = _filled(text.split(":"), ("", "0", "any"), "P[:SEED[:TAG]]")
    return Dropout(read_number(p), read_integer(seed, _S32[0], 2**32 - 1)), read_tag(tag)


def read_fpmath(text: str) -> None:
    """No mode changes these implementations' arithmetic."""
    mode, for_integers = _filled(text.split(":"), ("", "false"), "MODE[:BOOL]")
    one_of(mode, ("strict", "bf16", "f16", "tf32", "any"), "mode")
    read_flag(for_integers)


def read_accumulator(text: str) -> str | None:
    """The type in which sums must be kept, if the mode names one."""
    mode = one_of(text, ("strict", "relaxed", "any", "f32", "s32", "f16"), "mode")
    return mode if mode[-1].isdigit() else None


def read_stochastic(text: str) -> bool:
    """`--attr-rounding-mode`: whether any tensor is not rounded in the default way."""
    form, modes = "ARG:MODE[:SEED]", ("environment", "stochastic")
    parts = [_filled(fields, ("", "", "0"), form, needed=2) for fields in _parts(text)]
    return "stochastic" in [one_of(mode, modes, "rounding mode") for _, mode, _ in parts]
