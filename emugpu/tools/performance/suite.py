"""Generates seeded problems for calibration, sized for an OpenCL device."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from emugpu.devices.device import Device
from emugpu.formats.timings import Timing
from emugpu.planning.retarget import best_tiles, ranked_tiles
from emugpu.planning.strategy_names import strategy_name
from emugpu.plans.plan import Plan
from emugpu.tools.performance.accuracy import plan_of
from emugpu.tools.performance.bench import Bench

TYPES = ("f32", "f16", "s8:s8:s32")
SHAPES = ("square", "any", "skinny", "batched", "odd")
SMALLEST, LARGEST = 16, 8192

_MOST_ELEMENTS = LARGEST**2  # of an operand
_LONGEST_SECONDS = 0.004  # a call this slow ends the search for the largest size


def draw_problems(
    seed: int, most_multiply_adds: Mapping[str, int], transposed: float = 0.0
) -> Iterator[Timing]:
    """Endless distinct problems. Each operand is transposed with probability `transposed`."""
    rng, seen = np.random.default_rng(seed), set()
    for shape, types in itertools.cycle(itertools.product(SHAPES, most_multiply_adds)):
        batch, m, k, n = sizes = _draw_sizes(rng, shape)
        while (
            math.prod(sizes) > most_multiply_adds[types]
            or batch * max(m * k, k * n, m * n) > _MOST_ELEMENTS
        ):
            batch, m, k, n = sizes = _draw_sizes(rng, shape)
        lead, tag = (f"{batch}x", "acb") if batch > 1 else ("", "ba")
        options = {"dt": types} | {
            name: tag for name in ("stag", "wtag") if rng.random() < transposed
        }
        if (types, sizes) not in seen:
            seen.add((types, sizes))
            yield Timing(f"{lead}{m}x{k}:{lead}{k}x{n}", options)


def _draw_sizes(rng: np.random.Generator, shape: str) -> tuple[int, int, int, int]:
    """Batch, M, K and N, drawn log-uniformly."""

    def size(low: int = SMALLEST, high: int = LARGEST, multiple: int = 16) -> int:
        return multiple * round(math.exp(rng.uniform(math.log(low), math.log(high))) / multiple)

    if shape == "square":
        side = size()
        return 1, side, side, side
    if shape == "skinny":
        m, k, n = map(int, rng.permutation([size(high=64), size(low=256), size(low=256)]))
        return 1, m, k, n
    if shape == "batched":
        return size(2, 128, 1), size(high=1024), size(high=1024), size(high=1024)
    multiple = 1 if shape == "odd" else 16
    return 1, size(multiple=multiple), size(multiple=multiple), size(multiple=multiple)


def largest_multiply_adds(bench: Bench, device: Device, types: str) -> int:
    """The multiply-adds of the largest problem to time: the first cube that takes over 4 ms."""
    for side in (256, 512, 1024, 2048, 4096, LARGEST):
        probe = Timing(f"{side}x{side}:{side}x{side}", {"dt": types})
        if bench.seconds(best_tiles(plan_of(probe, device), device), 1) > _LONGEST_SECONDS:
            break
    return side**3


def trials(problems: Sequence[Timing], device: Device) -> list[tuple[Timing, Plan]]:
    """Each problem, with a plan for every strategy that the device can run."""
    return [
        (replace(each, strategy=strategy_name(plan.strategy), origin=each.dims), plan)
        for each in problems
        for plan in ranked_tiles(plan_of(each, device), device)
    ]
