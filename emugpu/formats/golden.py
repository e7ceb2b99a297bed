"""A golden file: the hashes of what a model's modules took and gave in one run on a GPU."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from emugpu.devices.fields import as_list, as_record
from emugpu.errors import InvalidProblem
from emugpu.system import read_limited, replacing

FORMAT_VERSION = 1
_MOST_BYTES = 2**28
_HASH = "[0-9a-f]{8}"


def _named(check: Callable[[Any, str], Any]) -> Callable[[Any, str], dict[str, Any]]:
    def check_each(value: Any, field: str) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise InvalidProblem(f"{field} is a {type(value).__name__}; expected named entries")
        return {name: check(entry, f"{field}[{name!r}]") for name, entry in value.items()}

    return check_each


def _matching(pattern: str, expected: str) -> Callable[[Any, str], str]:
    def check(value: Any, field: str) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise InvalidProblem(f"{field} is {str(value)[:40]!r}; expected {expected}")
        return value

    return check


def _as_numbers(value: Any, field: str) -> list[float]:
    if not all(isinstance(x, float) for x in as_list(value, field)):
        raise InvalidProblem(f"{field} has an entry that is not a floating-point number")
    return list(value)


_as_hash = _matching(_HASH, "8 hex digits")
_as_calls = _matching(f"{_HASH}:{_HASH}( {_HASH}:{_HASH})*", "pairs of hashes")
_as_setting = _matching(".*", "one line of text")


@dataclass(frozen=True, repr=False)
class Golden:
    """The hashes of one run. Each covers its tensors' types, shapes and bits.

    `weights` has the parameters and buffers. `buffers` has the values of the small buffers that the
    host computed when it built the model. `modules` has "input:output" for each call of a module.
    """

    gpu: str
    settings: Annotated[dict[str, str], _named(_as_setting)]
    inputs: Annotated[str, _as_hash]
    result: Annotated[str, _as_hash]
    weights: Annotated[dict[str, str], _named(_as_hash)]
    buffers: Annotated[dict[str, list[float]], _named(_as_numbers)]
    modules: Annotated[dict[str, str], _named(_as_calls)]

    def save(self, path: str | os.PathLike[str]) -> None:
        content = {"format_version": FORMAT_VERSION} | asdict(self)
        with replacing(Path(path)) as file:
            file.write(f"{json.dumps(content, indent=1)}\n".encode())

    def __repr__(self) -> str:
        return f"<Golden {self.result} of {len(self.modules)} modules on {self.gpu}>"


def read_golden(path: Path) -> Golden:
    text = read_limited(path, _MOST_BYTES)
    try:
        content = json.loads(text)
        version = content.pop("format_version", None) if isinstance(content, dict) else None
        if version != FORMAT_VERSION:
            raise InvalidProblem(f"format_version is {version!r}; this release reads 1")
        golden: Golden = as_record(content, "golden", Golden)
    except (ValueError, RecursionError) as error:
        raise InvalidProblem(f"golden file {path}: {error}") from None
    return golden
