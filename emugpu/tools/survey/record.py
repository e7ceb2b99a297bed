"""The record of a survey: what the card did, from which the decision trees can be fitted again.

The file is xz of one line of JSON, and then of each shape's choice as a number: all the low bytes,
and then all the high ones. The shapes themselves follow from the seed.
"""

from __future__ import annotations

import hashlib
import json
import lzma
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np

from emugpu.devices.fields import Between, as_record, non_defaults
from emugpu.devices.kernel_order import KernelOrder
from emugpu.devices.survey import as_shapes
from emugpu.devices.survey_shape import TYPES, Choice, Shape
from emugpu.errors import InvalidProblem
from emugpu.system import updating
from emugpu.tools.survey.shapes import Shapes, surveyed_shapes

MOST_RANDOM_SHAPES = 20_000_000


@dataclass(frozen=True)
class Design:
    """Which shapes are surveyed, and on what. Only a survey of the same design can be resumed."""

    card: str
    software: str
    unit: str
    types: tuple[Annotated[str, TYPES], ...]
    random_shapes: Annotated[int, Between(0, MOST_RANDOM_SHAPES)]
    seed: Annotated[int, Between(0, 2**32 - 1)]
    listed: Annotated[frozenset[Shape], as_shapes]

    @cached_property
    def shapes(self) -> Shapes:
        return surveyed_shapes(self.types, self.random_shapes, self.seed, self.listed)


class KernelUse(NamedTuple):
    """What fixes an order of summation."""

    kernel: str
    type: str
    has_bias: bool


@dataclass
class Record:
    """`numbers` has each finished shape's place in `choices`. An unknown order is None."""

    design: Design
    choices: dict[Choice, int] = field(default_factory=dict)
    numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint16))
    orders: dict[KernelUse, KernelOrder | None] = field(default_factory=dict)

    def extend(self, found: list[Choice]) -> None:
        numbers = [self.choices.setdefault(each, len(self.choices)) for each in found]
        self.numbers = np.append(self.numbers, np.array(numbers, np.uint16))


def write_record(record: Record, path: Path, is_final: bool) -> None:
    """A final record is packed tightly, which takes several seconds."""
    design = {name: value for name, value in vars(record.design).items() if name != "shapes"}
    header = {
        "design": design | {"listed": sorted(record.design.listed)},
        "shapes_sha256": _digest(record.design),
        "choices": list(record.choices),
        "orders": [[*use, x and non_defaults(x)] for use, x in record.orders.items()],
    }
    planes = np.array([record.numbers, record.numbers >> 8]).astype(np.uint8)
    content = f"{json.dumps(header)}\n".encode() + planes.tobytes()
    with updating(path) as file:
        file.write(lzma.compress(content, preset=6 if is_final else 0))


def read_record(path: Path) -> Record:
    try:
        line, _, planes = lzma.decompress(path.read_bytes()).partition(b"\n")
        header = json.loads(line)
        low, high = np.frombuffer(planes, np.uint8).reshape(2, -1).astype(np.uint16)
        record = Record(
            as_record(header["design"], "design", Design),
            {Choice(*each): number for number, each in enumerate(header["choices"])},
            high << 8 | low,
            {
                KernelUse(*use): None if order is None else as_record(order, "order", KernelOrder)
                for *use, order in header["orders"]
            },
        )
        is_current = header["shapes_sha256"] == _digest(record.design)
    except (lzma.LZMAError, ValueError, KeyError, TypeError) as error:
        raise InvalidProblem(f"{path} is not the record of a survey: {error}") from None
    if not is_current:
        raise InvalidProblem(f"{path} is a survey of other shapes than this release draws")
    return record


def _digest(design: Design) -> str:
    return hashlib.sha256(design.shapes.table.astype("<i4").tobytes()).hexdigest()
