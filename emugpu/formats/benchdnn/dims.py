"""A problem's sizes and name, as in `10x30:30x20_n"layer"` or `mb2m10n20k30`."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from emugpu.errors import InvalidProblem
from emugpu.formats.attributes import Sizes
from emugpu.formats.benchdnn.values import read_integer, read_sizes
from emugpu.problem.problem import result_shape
from emugpu.problem.tensor import check_rank, format_shape

_BY_TENSOR = re.compile(r"([0-9x]+):([0-9x]+)(?::([0-9x]+))?(?:_?n(.*))?", re.DOTALL)
_BY_LETTER = re.compile(r"((?:(?:mb|m|n|k)[0-9]+_?)+)(?:n(?![0-9])(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Dims:
    src: Sizes
    weights: Sizes
    dst: Sizes
    name: str = ""
    by_letter: bool = False  # v2's `m10n20k30`
    with_dst: bool = False  # v2's `10x30:30x20:10x20`

    @property
    def multiply_adds(self) -> int:
        return math.prod(self.dst) * self.src[-1]

    @property
    def has_experts(self) -> bool:
        return len(self.weights) > len(self.src)

    @property
    def sizes(self) -> str:
        return f"{format_shape(self.src)}:{format_shape(self.weights)}"

    def __str__(self) -> str:
        return f"{self.sizes}_n{self.name}" if self.name else self.sizes


def read_dims(text: str, grouped: bool = False) -> Dims:
    """A problem's shapes. With `grouped`, the weights may have a leading dim for the experts."""
    if match := _BY_TENSOR.fullmatch(text):
        return _by_tensor(grouped, *match.groups(""))
    if match := _BY_LETTER.fullmatch(text):
        return _by_letter(*match.groups(""))
    raise InvalidProblem("expected a problem, such as 512x768:768x3072 or m512n3072k768")


def _by_tensor(grouped: bool, src_text: str, weights_text: str, dst_text: str, name: str) -> Dims:
    src, weights = read_sizes(src_text), read_sizes(weights_text)
    check_rank(len(src), "src")
    if grouped and (len(src), len(weights)) == (2, 3):
        return Dims(src, weights, result_shape(src, weights[1:]), name)
    if not 2 <= len(src) >= len(weights):
        raise InvalidProblem(
            f"src has {len(src)} dims and weights {len(weights)}; "
            "expected equal ranks of at least 2"
        )
    weights += (1,) * (len(src) - len(weights))
    dst = result_shape(src, weights)
    if dst_text and read_sizes(dst_text) != dst:
        raise InvalidProblem(f"dst is {dst_text}; expected {format_shape(dst)}")
    return Dims(src, weights, dst, name, with_dst=bool(dst_text))


def _by_letter(text: str, name: str) -> Dims:
    sizes = {letter: read_integer(size) for letter, size in re.findall("([a-z]+)([0-9]+)", text)}
    m, n, k = (sizes.get(letter, 0) for letter in "mnk")
    if 0 in (m, n, k):
        raise InvalidProblem("m, n and k must each be given, and be positive")
    batch = (sizes["mb"],) if sizes.get("mb") else ()
    return Dims((*batch, m, k), (*batch, k, n), (*batch, m, n), name, by_letter=True)


def is_by_letter(text: str) -> bool:
    """Whether the text gives m, n and k, as in `m10n20k30`."""
    match = _BY_LETTER.fullmatch(text)
    return match is not None and all(re.search(f"{x}[0-9]", match[1]) for x in "mnk")
