"""NumPy's einsum subscripts, for two operands."""

from __future__ import annotations

import re
from typing import NamedTuple

from emugpu.errors import InvalidProblem
from emugpu.quantities import counted

_ELLIPSIS = "..."
_ORDINALS = ("first", "second")


class Subscripts(NamedTuple):
    """An index for each axis. The axes of an ellipsis are "...0", "...1" and so on."""

    first: tuple[str, ...]
    second: tuple[str, ...]
    output: tuple[str, ...]


def parse_subscripts(text: str, ranks: tuple[int, int]) -> Subscripts:
    inputs, arrow, output = text.partition("->")
    terms = [_parse_indices(term, text) for term in inputs.split(",")]
    if len(terms) != 2:
        raise InvalidProblem(
            f"the subscripts {text!r} name {counted(len(terms), 'operand')}; "
            "expected exactly two operands"
        )
    spans = []
    for ordinal, term, rank in zip(_ORDINALS, terms, ranks, strict=True):
        named = len(term) - term.count(_ELLIPSIS)
        if named > rank or (named < rank and _ELLIPSIS not in term):
            raise InvalidProblem(
                f"the subscripts {''.join(term)!r} name {named} dims, "
                f"but the {ordinal} operand has {rank}"
            )
        spans.append(rank - named)
    unnamed = [f"{_ELLIPSIS}{position}" for position in range(max(spans))]
    letters = [index for term in terms for index in term if index != _ELLIPSIS]
    if arrow:
        result = _parse_indices(output, text)
        _check_output(result, letters, bool(unnamed), text)
    else:
        result = [_ELLIPSIS, *sorted(index for index in letters if letters.count(index) == 1)]
    first, second = (
        _expanded(term, unnamed[len(unnamed) - span :])
        for term, span in zip(terms, spans, strict=True)
    )
    return Subscripts(first, second, _expanded(result, unnamed))


def _parse_indices(term: str, text: str) -> list[str]:
    indices: list[str] = re.findall(r"\.\.\.|[^ ]", term)
    for index in indices:
        if index != _ELLIPSIS and not (index.isascii() and index.isalpha()):
            raise InvalidProblem(
                f"malformed subscripts {text!r}: unexpected {index!r}; expected letters and "
                "'...', with one ',' and at most one '->', as in 'ij,jk->ik'"
            )
    if indices.count(_ELLIPSIS) > 1:
        raise InvalidProblem(f"malformed subscripts {text!r}: {term!r} has more than one '...'")
    return indices


def _check_output(output: list[str], letters: list[str], has_unnamed: bool, text: str) -> None:
    fault = f"malformed subscripts {text!r}: the output"
    for index in output:
        if output.count(index) > 1:
            raise InvalidProblem(f"{fault} repeats the index {index!r}")
        if index != _ELLIPSIS and index not in letters:
            raise InvalidProblem(f"{fault}'s index {index!r} is in neither operand")
    if has_unnamed and _ELLIPSIS not in output:
        raise InvalidProblem(f"{fault} needs a '...' for the operands' unnamed dims")


def _expanded(term: list[str], unnamed: list[str]) -> tuple[str, ...]:
    return tuple(each for index in term for each in (unnamed if index == _ELLIPSIS else [index]))
