"""What ran inside `emulate`, layer by layer."""

from __future__ import annotations

import math
from dataclasses import dataclass

from emugpu.model import predict
from emugpu.plans.evidence import Hazard
from emugpu.plans.plan import Plan
from emugpu.problem.tensor import format_shape
from emugpu.reports.table import milliseconds, table

_Shapes = tuple[tuple[int, ...], ...]


@dataclass
class Layer:
    """The calls of one layer that had the same operator and problem.

    `error` is the largest difference from float64 on the same inputs, and `relative_error` is
    that over the largest exact output of the call. `predicted_seconds` covers all the calls.
    """

    name: str
    op: str
    shapes: _Shapes
    dtype: str
    impl: str
    hazards: tuple[Hazard, ...]
    calls: int = 0
    error: float | None = None
    relative_error: float | None = None
    predicted_seconds: float = 0.0


@dataclass
class Missed:
    """Products that PyTorch computed itself, and why."""

    name: str
    op: str
    reason: str
    calls: int = 0


class Report:
    """Filled while the block runs. `print` it for a table."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.layers: list[Layer] = []
        self.missed: list[Missed] = []
        self.calibrated = False
        self._layers: dict[object, tuple[Layer, float]] = {}
        self._missed: dict[object, Missed] = {}

    @property
    def predicted_seconds(self) -> float:
        return sum(layer.predicted_seconds for layer in self.layers)

    def _add(
        self, name: str, op: str, shapes: _Shapes, plan: Plan, error: tuple[float, float] | None
    ) -> None:
        key = (name, op, shapes, plan.problem)
        if key not in self._layers:
            prediction = predict(plan)
            self.calibrated = prediction.calibrated
            dtype = str(plan.problem.src.type)
            self.layers.append(Layer(name, op, shapes, dtype, plan.impl, plan.hazards))
            self._layers[key] = self.layers[-1], prediction.seconds
        layer, seconds = self._layers[key]
        layer.calls += 1
        layer.predicted_seconds = layer.calls * seconds
        if error is not None:
            difference, size = error
            relative = difference and (difference / size if size else math.inf)
            layer.error = max(layer.error or 0.0, difference)
            layer.relative_error = max(layer.relative_error or 0.0, relative)

    def _add_missed(self, name: str, op: str, reason: str) -> None:
        key = (name, op, reason)
        if key not in self._missed:
            self._missed[key] = Missed(*key)
            self.missed.append(self._missed[key])
        self._missed[key].calls += 1

    def __str__(self) -> str:
        header = ["layer", "op", "shapes", "type", "impl", ">calls", ">rel. error", ">predicted ms"]
        rows = [
            [
                layer.name,
                layer.op,
                ":".join(map(format_shape, layer.shapes)),
                layer.dtype,
                layer.impl,
                str(layer.calls),
                "-" if layer.relative_error is None else f"{layer.relative_error:.1e}",
                milliseconds(layer.predicted_seconds),
            ]
            for layer in self.layers
        ]
        lines = ["no product was intercepted"]
        if rows:
            lines = table(header, rows)
            lines.append(
                f"{sum(layer.calls for layer in self.layers)} products on {self.device}: "
                f"{milliseconds(self.predicted_seconds)} ms predicted"
                + ("" if self.calibrated else " (uncalibrated)")
            )
        lines += [f"hazard in {x.name}: {hazard}" for x in self.layers for hazard in x.hazards]
        lines += [
            f"not intercepted: {x.calls} x {x.op} in {x.name}: {x.reason}" for x in self.missed
        ]
        return "\n".join(lines)
