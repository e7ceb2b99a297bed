"""The random operators that fill a tensor. Each function gives its elements as a vector."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from emugpu.backends.cpu import random_values
from emugpu.backends.cpu.engine.philox import philox_words
from emugpu.planning.aten import distributions
from emugpu.planning.aten import random_launches as launches
from emugpu.planning.aten.card import Card
from emugpu.planning.aten.elementwise import Formula
from emugpu.plans.philox_plan import PhiloxPlan
from emugpu.problem.foreign import torch_type
from emugpu.torch._calls import FLOATS, NotEmulated, loaded
from emugpu.torch._gpu.generators import GpuGenerator

_DOUBLES = "the last bits of a GPU's random numbers in f64 are not known"
_LARGEST_INDEX = 2**31 - 1


@dataclass
class Draws:
    """One call's use of a generator. `inexact` says why its result may not be the card's."""

    card: Card
    generator: GpuGenerator
    inexact: str | None = None

    def plan(self, count: int, words: int = 1) -> PhiloxPlan:
        return launches.plan_grid_stride(self.card, count, words)

    def words(self, plan: PhiloxPlan) -> Any:
        return philox_words(plan, *self.generator.advance(plan.increment))


def fill(values_for: Callable[..., Any], draws: Draws, target: Any, *parameters: Any) -> None:
    if not target.numel():
        return
    if target.is_complex() and values_for is normal:
        mean, std = parameters + (0, 1)[len(parameters) :]
        parameters = (mean, std / math.sqrt(2))
    target = torch.view_as_real(target) if target.is_complex() else target
    last = sum((size - 1) * step for size, step in zip(target.shape, target.stride(), strict=True))
    if last * target.itemsize >= _LARGEST_INDEX:
        draws.inexact = "CUDA draws for 2 GiB or more in several parts"
    values = values_for(draws, target, *parameters)
    store(values, target.permute(launches.memory_order(target.shape, target.stride())))


def store(values: Any, target: Any) -> None:
    target.copy_(torch.from_numpy(values).view(target.shape))


def apply(formula: Formula, type: str, inputs: Any, *parameters: float) -> Any:
    """The formula's f32 values, for a result of `type`."""
    values = inputs.astype(np.float32, copy=False)
    program = loaded(distributions.plan_formula, formula, type, len(values), parameters)
    program.run(values.ctypes.data, values.ctypes.data)
    return values


def float_type(x: Any) -> str:
    if x.dtype not in FLOATS:
        raise NotEmulated(f"{x.dtype} is not supported")
    return str(torch_type(x.dtype))


def of_uniform(formula: Formula, draws: Draws, x: Any, *parameters: float) -> Any:
    return apply(formula, float_type(x), draws.words(draws.plan(x.numel())), *parameters)


def of_normal(formula: Formula, draws: Draws, x: Any, *parameters: float) -> Any:
    type_, plan = float_type(x), launches.plan_pairs(draws.card, x.numel())
    words, values = draws.words(plan).astype(np.float32), np.empty(plan.length, np.float32)
    program = loaded(distributions.plan_box_muller, plan.length, plan.threads)
    addresses = (values, values[plan.threads :], words, words[1:])
    program.run(*[each.ctypes.data for each in addresses])
    return apply(formula, type_, values[: x.numel()], *parameters)


def uniform(draws: Draws, x: Any, low: float = 0, high: float = 1) -> Any:
    if x.dtype != torch.float64:
        return of_uniform(distributions.uniform, draws, x, low, high)
    if low:
        draws.inexact = _DOUBLES
    return random_values.uniform_doubles(draws.words(draws.plan(x.numel(), 2)), low, high)


def normal(draws: Draws, x: Any, mean: float = 0, std: float = 1) -> Any:
    if x.dtype != torch.float64:
        return of_normal(distributions.normal, draws, x, mean, std)
    plan, draws.inexact = launches.plan_pairs(draws.card, x.numel(), 2), _DOUBLES
    return random_values.normal_doubles(draws.words(plan), plan.threads, mean, std)[: x.numel()]


def bernoulli(draws: Draws, x: Any, p: float = 0.5) -> Any:
    if x.dtype == torch.float64:
        return random_values.unit_doubles(draws.words(draws.plan(x.numel(), 2))) < p
    return apply(distributions.bernoulli, "f32", draws.words(draws.plan(x.numel())), p)


def _digits(dtype: Any) -> int:
    return 1 - int(math.log2(torch.finfo(dtype).eps))


def _largest(dtype: Any) -> int:
    if dtype.is_floating_point:
        return 1 << _digits(dtype)
    return 1 if dtype == torch.bool else torch.iinfo(dtype).max


def any_integers(draws: Draws, x: Any) -> Any:
    each = 2 if x.itemsize == 8 else 1
    words = draws.words(draws.plan(x.numel(), each))
    return random_values.integers(words, each, 0, _largest(x.dtype) + 1)


def integers(draws: Draws, x: Any, low: int, high: int | None) -> Any:
    if high is None and low == -(2**63):
        low, high = 0, 2**64  # the words as they are
    elif high is None:
        high = _largest(x.dtype) + 1
    if x.is_floating_point():
        low, high = launches.representable_range(low, high, _digits(x.dtype))
    each = launches.integer_words(high - low)
    return random_values.integers(draws.words(draws.plan(x.numel(), each)), each, low, high - low)
