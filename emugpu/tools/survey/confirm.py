"""Finding a kernel's order by comparing a card's results with the emulator's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emugpu.api.execution import run_arithmetic
from emugpu.devices.device import Device
from emugpu.devices.kernel_order import KernelOrder
from emugpu.devices.survey_shape import Shape, input_type, output_type
from emugpu.planning.cublas.arithmetic import input_formats
from emugpu.planning.cublas.kernel_arithmetic import kernel_arithmetic
from emugpu.plans.arithmetic import Arithmetic
from emugpu.problem.attributes import Attributes
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc
from emugpu.tools.bits import bits_differ
from emugpu.tools.survey.kernel_orders import likely_orders
from emugpu.tools.survey.operands import (
    Corner,
    Operands,
    Product,
    corners_of,
)


def confirmed_order(
    kernel: str, samples: Sequence[tuple[Shape, int]], device: Device, product: Product
) -> KernelOrder | None:
    """The first likely order that gives the card's bits for every shape and its partitions.

    The shapes share a type and `has_bias`.
    """
    trials = []
    for shape, parts in sorted(samples, key=lambda sample: sample[0].k):
        if (corners := corners_of(shape, product)) is None:
            return None
        trials.append(_Trial(shape, parts, device, corners))
    if not trials:
        return None
    for order in likely_orders(kernel, shape.type, shape.has_bias):
        failed = next((trial for trial in trials if not trial.matches(order)), None)
        if failed is None:
            return order
        trials.sort(key=lambda trial: trial is not failed)  # It is likely to reject the next too.
    return None


def shape_arithmetic(shape: Shape, device: Device, order: KernelOrder, parts: int) -> Arithmetic:
    """How a kernel of this order computes each output of `shape`."""
    _, layout, has_bias, batch, m, k, n = shape
    type_, dst = input_type(shape), output_type(shape)
    problem = Problem(
        TensorDesc((batch, m, k), type_, tag="abc" if layout[0] == "k" else "acb"),
        TensorDesc((batch, k, n), type_, tag="acb" if layout[1] == "k" else "abc"),
        TensorDesc((batch, m, n), dst),
        TensorDesc((1, 1, n), dst) if has_bias else None,
        Attributes(fpmath="tf32" if shape.type == "tf32" else None),
    )
    formats = input_formats(problem, device)
    assert formats is not None
    return kernel_arithmetic(problem, device, formats, order, parts)


def emulated(
    shape: Shape, operands: Operands, device: Device, arithmetic: Arithmetic
) -> np.ndarray:
    """The product of these operands, which may be some rows and columns of the shape's."""
    src, weights, bias = operands
    keywords = {"bias": bias, "dtype": output_type(shape)}
    return np.asarray(
        run_arithmetic("guess", _Given(arithmetic), src, weights, device, "emulator", **keywords)
    )


@dataclass(frozen=True)
class _Given:
    """An arithmetic, as a function that can be part of a cache key."""

    arithmetic: Arithmetic

    def __call__(self, problem: Problem, device: Device) -> Arithmetic:
        return self.arithmetic


class _Trial:
    """A card's results for one shape. Each distinct arithmetic is emulated only once."""

    def __init__(self, shape: Shape, parts: int, device: Device, corners: list[Corner]) -> None:
        self._shape, self._parts, self._device, self._corners = shape, parts, device, corners
        self._verdicts: dict[Arithmetic, bool] = {}

    def matches(self, order: KernelOrder) -> bool:
        shape, device = self._shape, self._device
        arithmetic = shape_arithmetic(shape, device, order, self._parts)
        if arithmetic not in self._verdicts:
            self._verdicts[arithmetic] = not any(
                bits_differ(emulated(shape, operands, device, arithmetic), result).any()
                for operands, result in self._corners
            )
        return self._verdicts[arithmetic]
