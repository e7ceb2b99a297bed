"""The values of the options that describe tensors. Every reader raises `InvalidProblem`."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import lru_cache
from string import ascii_lowercase
from typing import NamedTuple

from emugpu.errors import InvalidProblem
from emugpu.formats.attributes import Sizes
from emugpu.problem.dtypes import DType
from emugpu.problem.tags import parse_tag

OUT_OF_SCOPE_TYPES = ("f64", "f4_e3m0")
TYPES = (*map(str, DType), *OUT_OF_SCOPE_TYPES)

_TYPE = "|".join(TYPES)
_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?|inf)")
_LONGEST_QUOTE = 200


def quoted(text: str) -> str:
    return repr(text) if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]!r}..."


def one_of(text: str, choices: Collection[str], what: str) -> str:
    if text.lower() not in choices:
        raise InvalidProblem(f"unknown {what} {quoted(text)}; expected one of {', '.join(choices)}")
    return text.lower()


def is_integer(text: str) -> bool:
    return re.fullmatch(r"[-+]?[0-9]{1,19}", text) is not None


def read_integer(text: str, low: int = 0, high: int = 2**63 - 1) -> int:
    if not is_integer(text) or not low <= int(text) <= high:
        raise InvalidProblem(f"expected an integer from {low} to {high}, not {quoted(text)}")
    return int(text)


def read_number(text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise InvalidProblem(f"expected a number, not {quoted(text)}")
    return float(text)


def read_flag(text: str) -> bool:
    return one_of(text, ("0", "1", "false", "true"), "truth value") in ("1", "true")


def read_sizes(text: str) -> Sizes:
    return tuple(read_integer(size) for size in text.split("x"))


def read_type(text: str) -> str:
    return one_of(text, TYPES, "type")


def read_bias_type(text: str) -> str | None:
    return None if text.lower() == "undef" else read_type(text)


@lru_cache(maxsize=256)
def read_types(text: str) -> tuple[str, ...]:
    """`--dt`: the types of src, weights and dst."""
    types = tuple(map(read_type, text.split(":")))
    if len(types) not in (1, 3):
        raise InvalidProblem("expected one type, or SRC:WEI:DST")
    return types * (3 // len(types))


@lru_cache(maxsize=256)
def read_cfg(text: str) -> tuple[str, ...]:
    """`--cfg`: the types of src, weights and dst, run together as in u8s8f32."""
    three = re.fullmatch(f"({_TYPE})" * 3, text.lower())
    if three is None and text.lower() not in TYPES:
        raise InvalidProblem("expected one type, or those of src, weights and dst, as in u8s8f32")
    return three.groups() if three else read_types(text)


def read_tag(text: str) -> str:
    """Return a format tag, after checking what can be checked without the problem's rank."""
    if text != "any":
        letters = re.sub("[0-9].*", "", text).replace("x", "").lower()
        rank = min(12, ord(max(letters, default="a")) - ord("a") + 1)
        tag_at_rank(text, max(rank, 1))
    return text


@lru_cache(maxsize=256)
def tag_at_rank(tag: str, rank: int) -> str | None:
    """The tag with its `x` spelled out as the remaining dims; None for `any`."""
    if tag == "any":
        return None
    rest = "".join(letter for letter in ascii_lowercase[:rank] if letter not in tag.lower())
    spelled = tag.replace("x", rest, 1)
    parse_tag(spelled, rank)
    return spelled


def read_strides(text: str) -> tuple[Sizes | None, ...]:
    parts = text.split(":")
    if len(parts) != 3:
        raise InvalidProblem("expected SRC:WEI:DST with both colons, as in 8x1::4x1")
    return tuple(read_sizes(part) if part else None for part in parts)


def read_masks(text: str) -> tuple[int, int]:
    """The run-time masks of src and weights. One mask stands for both."""
    masks = [read_integer(part) for part in text.split(":")]
    if len(masks) > 2:
        raise InvalidProblem("expected SRC:WEI, two bit masks")
    return masks[0], masks[-1]


def read_sparse(text: str) -> bool:
    """`--encoding`: whether any tensor is sparse."""
    parts = text.split(":")
    if len(parts) != 3:
        raise InvalidProblem("expected SRC:WEI:DST with both colons, as in csr+0.9::")
    for part in filter(None, parts):
        encoding, plus, sparsity = part.partition("+")
        one_of(encoding, ("csr", "coo", "packed"), "encoding")
        if plus:
            read_number(sparsity)
    return any(parts)


class Experts(NamedTuple):
    dim: int  # the dim of src that is divided among the experts
    sizes: Sizes


def read_experts(text: str) -> Experts | None:
    """`--grouped`. Its last field, the largest size, is only a hint."""
    if not text:
        return None
    fields = text.split(":")
    if len(fields) not in (3, 4):
        raise InvalidProblem("expected DIM:COUNT:SIZES[:LARGEST], as in 0:2:8+24")
    sizes = tuple(map(read_integer, fields[2].split("+")))
    if read_integer(fields[1]) != len(sizes):
        raise InvalidProblem(f"{len(sizes)} sizes for {fields[1]} groups")
    for hint in fields[3:]:
        read_integer(hint)
    return Experts(read_integer(fields[0], 0, 1), sizes)
