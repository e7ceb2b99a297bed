"""Finds a partly filled instruction early in an accumulation, as CUTLASS's short first k tile has.

It shifts all later instructions, and may cut the sums from which a matrix unit is worked out. So
only the known units are tried with it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from emugpu.devices.orders import MeasuredOrder
from emugpu.devices.units import UNITS, Adder
from emugpu.problem.dtypes import DType
from emugpu.tools.probe.crafted_sums import SumCrafter
from emugpu.tools.probe.subject import ProbedSums, reproduces

TILES = (16, 32, 64, 128)
"""The depths that kernels' k tiles have."""

_TINY = 2.0**-17  # it vanishes in any instruction that also has a large product
_RUN = 18  # tiny products that outlast an instruction


def short_tile_candidates(crafter: SumCrafter, base: MeasuredOrder) -> list[MeasuredOrder]:
    """An order without split-K for each known instruction and short tile that fit. Often none."""
    adders = _known_adders(base.factors) if crafter.stride == 1 else []
    starts = _instruction_starts(crafter, min(x.terms for x in adders)) if adders else []
    found, k = [], crafter.subject.k
    measured: dict[int, ProbedSums] = {}
    for adder in adders:
        shifted = next((start for start in starts if start % adder.terms), 0)
        # A tile that ends just after an instruction does shows only when the next one ends.
        for short in (shifted, shifted - adder.terms):
            if short < 1 or (tile := _tile_that_leaves(short, k)) is None:
                continue
            if shifted not in measured:
                measured[shifted] = _sums_around(crafter, shifted)
            guess = replace(base, adder=adder, first_tile=tile)
            found += [guess] * reproduces(guess, measured[shifted])
    return found


def _known_adders(factors: str | None) -> list[Adder]:
    """Each unit's instruction, and the one of half its length that older kernels use."""
    whole = [unit[key] for unit in UNITS.values() if (key := (factors or "", DType.F32)) in unit]
    halves = [replace(each, terms=each.terms // 2) for each in whole if each.terms > 4]
    return list(dict.fromkeys(whole + halves))


def _instruction_starts(crafter: SumCrafter, step: int) -> list[int]:
    """Where instructions begin, from how many tiny products survive the large pair before them."""
    k = crafter.subject.k
    pairs = np.arange(1, min(k - 1, max(TILES) + step), step)[: 4 * crafter.subject.sums_per_call]
    ends, index = np.minimum(pairs + 1 + _RUN, k), np.arange(k)[:, None]
    products = np.where((index > pairs) & (index < ends), _TINY, 0)
    survivors = crafter.measure(products, pairs - 1, pairs).results.astype(float) / _TINY
    counted = np.isin(survivors, range(1, _RUN + 1))
    return sorted({int(start) for start in (ends - survivors)[counted]})


def _sums_around(crafter: SumCrafter, position: int) -> ProbedSums:
    """Sums that end soon after `position`, with small products of many sizes."""
    count, end = crafter.count(96), min(position + 8, crafter.subject.k)
    products = crafter.small_products(np.full(count, end), np.linspace(12, 30, count))
    later = crafter.rng.integers(max(1, position - 24), end, count)
    return crafter.measure(products, later - 1, later)


def _tile_that_leaves(short: int, k: int) -> int | None:
    """A tile whose short one has `short` terms. If k is split, it stands in for the real one."""
    return next((tile for tile in (*TILES, k - short) if tile > 0 and k % tile == short), None)
