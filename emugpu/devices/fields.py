"""Checks of the fields that describe a device."""

from __future__ import annotations

import numbers
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any

from emugpu.errors import InvalidProblem

_NOT_TEXT = ("Cc", "Cs", "Zl", "Zp")  # controls, lone surrogates and line breaks


def as_number(value: object, field: str, low: float, high: float) -> float:
    number: Any = value
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low <= number <= high:
        raise InvalidProblem(f"{field} is {value!r}; expected a number from {low:g} to {high:g}")
    return float(value)


def as_text(value: object, field: str) -> str:
    if not isinstance(value, str) or any(unicodedata.category(x) in _NOT_TEXT for x in value):
        raise InvalidProblem(f"{field} is {value!r}; expected one line of text")
    return value


def as_fields(
    value: object, owner: str, known: Collection[str], required: Collection[str] = ()
) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidProblem(f"{owner} is a {type(value).__name__}; expected named fields")
    for name in value:
        if name not in known:
            raise InvalidProblem(
                f"{owner} has an unknown field {name!r}; expected some of {', '.join(known)}"
            )
    for name in required:
        if name not in value:
            raise InvalidProblem(f"{owner} lacks the field {name!r}")
    return dict(value)
