"""Reads the YAML of a zebin's .ze_info section, trusting nothing in it."""

from __future__ import annotations

import re
from typing import Any

import yaml

from emugpu.errors import Unsupported
from emugpu.xe.zebin import malformed

MOST_DEPTH = 16
MOST_BYTES = 1 << 24


class Node:
    """A mapping in the document, whose values are checked as they are read."""

    def __init__(self, values: object, path: str) -> None:
        if not isinstance(values, dict):
            raise malformed(f"{path} is not a mapping")
        self.values: dict[str, object] = values
        self.path = path

    def text(self, key: str, default: str | None = None) -> str:
        value = self.values.get(key, default)
        if not isinstance(value, str) or "\0" in value:
            raise malformed(f"{self.path}.{key} is missing or is not text")
        return value

    def number(self, key: str, most: int, default: int | None = None) -> int:
        if default is not None and self.values.get(key, "-1") == "-1":
            return default
        return self._as_number(self.values.get(key), key, most)

    def triple(self, key: str, most: int) -> list[int]:
        values = self.values.get(key, ["0"] * 3)
        if not isinstance(values, list) or len(values) != 3:
            raise malformed(f"{self.path}.{key} is not a list of three numbers")
        return [self._as_number(value, key, most) for value in values]

    def child(self, key: str) -> Node:
        return Node(self.values.get(key) or {}, f"{self.path}.{key}")

    def children(self, key: str) -> list[Node]:
        values = self.values.get(key) or []
        if not isinstance(values, list):
            raise malformed(f"{self.path}.{key} is not a list")
        return [Node(each, f"{self.path}.{key}[{index}]") for index, each in enumerate(values)]

    def _as_number(self, value: object, key: str, most: int) -> int:
        if not isinstance(value, str) or not re.fullmatch("[0-9]{1,20}", value):
            raise malformed(f"{self.path}.{key} is missing or is not a whole number")
        if int(value) > most:
            raise Unsupported(f"the program's {self.path}.{key} is {value}; the limit is {most}")
        return int(value)


def read_document(text: bytes) -> Node:
    if len(text) > MOST_BYTES:
        raise Unsupported(f"the program's .ze_info has more than {MOST_BYTES} bytes")
    try:
        return Node(_tree(text.rstrip(b"\0")), ".ze_info")
    except yaml.YAMLError as error:
        raise malformed(f".ze_info is not YAML ({' '.join(str(error).split())})") from error


def _tree(text: bytes) -> object:
    """The first document, as lists, dicts and strings.

    PyYAML's own tree would turn a kernel named `no` into False, follow aliases, and overflow the C
    stack on deep nesting.
    """
    levels: list[list[Any]] = [[]]
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            levels[-1].append(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            levels.append([])
            if len(levels) > MOST_DEPTH:
                raise malformed(f".ze_info is nested more than {MOST_DEPTH} deep")
        elif isinstance(event, yaml.CollectionEndEvent):
            items = levels.pop()
            is_list = isinstance(event, yaml.SequenceEndEvent)
            if not is_list and not all(isinstance(key, str) for key in items[::2]):
                raise malformed(".ze_info has a key that is not text")
            levels[-1].append(items if is_list else dict(zip(items[::2], items[1::2], strict=True)))
        elif isinstance(event, yaml.AliasEvent):
            raise malformed(".ze_info uses a YAML alias")
    return levels[0][0] if levels[0] else None
