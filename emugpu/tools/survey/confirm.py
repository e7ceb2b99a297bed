"""Finding a kernel's order by comparing a card's results with the emulator's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from emugpu.api.execution import run_arithmetic
from emugpu.devices.device import Device
from emugpu.devices.kernel_order import KernelOrder
from emugpu.devices.survey_shape import Shape
from emugpu.planning.cublas.arithmetic import input_formats
from emugpu.planning.cublas.kernel_arithmetic import kernel_arithmetic
from emugpu.plans.arithmetic import Arithmetic
from emugpu.problem.attributes import Attributes
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc
from emugpu.tools.bits import as_bits, bits_differ
from emugpu.tools.survey.kernel_orders import likely_orders
from emugpu.tools.survey.operands import Operands, input_type, output_type, revealing_operands

Product = Callable[[Shape, np.ndarray, np.ndarray, "np.ndarray | None"], np.ndarray]
"""Multiplies src by the weights on a card, and adds any bias. They have a batch dim only if the
shape's batch is above 1."""


def confirmed_order(
    kernel: str, samples: Sequence[tuple[Shape, int]], device: Device, product: Product
) -> KernelOrder | None:
    """The first likely order that gives the card's bits for every shape and its partitions.

    The shapes share a type and `has_bias`.
    """
    by_cost = sorted(samples, key=lambda sample: sample[0].k)
    trials = [_Trial(shape, parts, device, product) for shape, parts in by_cost]
    if not trials or not all(trial.is_uniform for trial in trials):
        return None
    shape = trials[0].shape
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
    """A card's results for one shape. Rows and columns repeat, so only a corner is emulated.

    `is_uniform` says that the result repeats too, as it does if all outputs have one order.
    """

    def __init__(self, shape: Shape, parts: int, device: Device, product: Product) -> None:
        self.shape, self.is_uniform = shape, True
        self._parts, self._device = parts, device
        self._corners: list[tuple[Operands, np.ndarray]] = []
        self._verdicts: dict[Arithmetic, bool] = {}
        for operands in revealing_operands(shape):
            result = product(shape, *operands.filling(shape)).reshape(-1, shape.m, shape.n)
            bits, rows, columns = as_bits(result), len(operands.src), operands.weights.shape[1]
            self.is_uniform &= (
                np.array_equal(bits[1:], bits[:-1])
                and np.array_equal(bits[0, rows:], bits[0, :-rows])
                and np.array_equal(bits[0, :rows, columns:], bits[0, :rows, :-columns])
            )
            self._corners.append((operands, result[0, :rows, :columns].copy()))

    def matches(self, order: KernelOrder) -> bool:
        arithmetic = shape_arithmetic(self.shape, self._device, order, self._parts)
        if arithmetic not in self._verdicts:
            self._verdicts[arithmetic] = not any(
                bits_differ(emulated(self.shape, operands, self._device, arithmetic), corner).any()
                for operands, corner in self._corners
            )
        return self._verdicts[arithmetic]
