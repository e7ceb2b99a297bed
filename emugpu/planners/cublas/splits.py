"""How cuBLAS splits k by default."""

from __future__ import annotations

import csv
from functools import cache
from typing import NamedTuple

from emugpu.devices.architecture import DATA
from emugpu.devices.device import Device
from emugpu.devices.orders import key_of, layout_of
from emugpu.planners.cublas.arithmetic import FP8, Factors
from emugpu.problem.problem import Problem


class Split(NamedTuple):
    """Term h goes to part `(h // chunk) % parts`. `doubt` says why that may be wrong."""

    parts: int
    chunk: int | None
    why: str
    doubt: str | None = None


def default_split(problem: Problem, device: Device, factors: Factors) -> Split:
    key = key_of(problem)
    usual_dst = "f32" if factors.src in FP8 else key.src
    plain = key.src == key.weights and key.dst == usual_dst and key.batch == 1
    if device.unit == "hopper" and plain and layout_of(problem) == "kk":
        row = factors.src, key.m, key.k, key.n, key.has_bias, key.accumulate == "relaxed"
        if key.accumulate != "f16" and row in _measured():
            return _measured()[row]
    return Split(1, None, "one chain", "cuBLAS may split k here")


@cache
def _measured() -> dict[tuple[object, ...], Split]:
    coarse = "this order was matched only at the precision of a 16-bit result"
    with (DATA / "cublas" / "h100_orders.csv").open(encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    return {
        (row[0], *map(int, row[1:6])): Split(
            int(row[6]), int(row[7]), "measured on an H100", coarse if row[8] == "1" else None
        )
        for row in rows
    }
