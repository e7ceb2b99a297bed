"""Which kernel cuDNN runs: the one that was recorded for a layer, or else a decision tree's."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from emugpu.devices.architecture import DATA

TYPES = ("f16", "bf16", "f32", "tf32")
RECORDED, RULE = DATA / "cudnn" / "h200_kernels.npz", DATA / "cudnn" / "rule.txt"


class Layer(NamedTuple):
    """What the choice depends on. `pixels` are the result's, in one image, and `taps` the kernel's.

    The rule's conditions are on its fields and properties.
    """

    type: str
    channels_last: bool
    batch: int
    inputs: int
    outputs: int
    pixels: int
    taps: int
    stride: int

    @property
    def heading(self) -> str:
        """The part of the rule that it comes under. A first layer has an image's few channels."""
        kind = "first layer" if self.inputs < 16 else "1x1" if self.taps == 1 else "3x3"
        return f"{self.type} {'NHWC' if self.channels_last else 'NCHW'} {kind}"

    @property
    def rows(self) -> int:
        return self.batch * self.pixels

    @property
    def results(self) -> int:
        return self.rows * self.outputs

    @property
    def k(self) -> int:
        return self.inputs * self.taps

    @property
    def products(self) -> int:
        return self.results * self.k

    @property
    def rows_per_output(self) -> int:
        return self.rows // self.outputs

    @property
    def inputs_mod_64(self) -> int:
        return self.inputs % 64

    @property
    def pixels_mod_8(self) -> int:
        return self.pixels % 8


class Choice(NamedTuple):
    """A key of `cudnn_kernels.KERNELS`, and the number of split-K partitions."""

    kernel: str
    parts: int = 1


def recorded_choice(layer: Layer) -> Choice | None:
    """The kernel that an H200 ran for this layer, if it was among those recorded."""
    names, table = _recorded()
    rows = table[:, table[5] == layer.pixels].T
    found = rows[(rows[:, :-2] == (TYPES.index(layer.type), *layer[1:])).all(axis=1)]
    return Choice(names[found[0, -2]], int(found[0, -1])) if len(found) else None


def recorded_choices() -> Iterator[tuple[Layer, Choice]]:
    names, table = _recorded()
    for type_, channels_last, *sizes, kernel, parts in table.T.tolist():
        yield Layer(TYPES[type_], bool(channels_last), *sizes), Choice(names[kernel], parts)


def likely_choice(layer: Layer) -> Choice:
    """Follow the rule, which is an indented list of conditions, each with a kernel or a sublist."""
    depth = 0
    for indent, condition, outcome in _rule():
        if indent == depth and _holds(condition, layer):
            if outcome:
                return Choice(outcome[0], *map(int, outcome[1:]))
            depth += 2
    raise AssertionError(f"the rule has no kernel for {layer}")


def _holds(condition: list[str], layer: Layer) -> bool:
    if "<" in condition:
        name, _, limit = condition
        return bool(getattr(layer, name) < int(limit))
    return " ".join(condition) in ("else", layer.heading)


@cache
def _recorded() -> tuple[list[str], np.ndarray]:
    """The kernels' names, and a column for each layer: its fields, its kernel and its parts."""
    with np.load(RECORDED) as file:
        return file["names"].tolist(), file["table"]


@cache
def _rule() -> list[tuple[int, list[str], list[str]]]:
    lines = (x.split(":") for x in RULE.read_text("utf-8").splitlines() if not x.startswith("#"))
    return [(len(test) - len(test.lstrip()), test.split(), then.split()) for test, then in lines]
