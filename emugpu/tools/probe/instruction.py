"""Finds the input rounding and the multiply-add instruction, from sums of a few products."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from emugpu.devices.orders import MeasuredOrder
from emugpu.devices.units import MOST_FRACTION_BITS, UNITS, Adder
from emugpu.problem.dtypes import DType
from emugpu.tools.probe.crafted_sums import SumCrafter
from emugpu.tools.probe.short_tile import short_tile_candidates
from emugpu.tools.probe.subject import NotExplained, ProbedSums, Subject, reproduces

_TRUNCATIONS: Any = ("zero", "floor")
_ENTRIES: Any = ("joint", "late")
_FINALS: Any = ("zero", "nearest")
_WIDEST_ADDER = Adder(4, MOST_FRACTION_BITS)
_LEAST_EXPONENTS = (-300, -133, -132, -126, -21, -20, -19)
_KNOWN = [(key, adder) for unit in UNITS.values() for key, adder in unit.items()]
_SUMMED_IN_F16 = {factors for (factors, sums), _ in _KNOWN if sums == DType.F16}


def instruction_candidates(crafter: SumCrafter) -> list[MeasuredOrder]:
    """An order without split-K for each instruction that fits, the likeliest first."""
    subject = crafter.subject
    base = _input_conversion(subject, crafter.rng)
    sums = ("f32", "f16") if subject.type == DType.F16 else ("f32",)
    vectors = [replace(base, accumulator=each, adder=None, factors=None) for each in sums]
    if base.adder is not None:  # only a matrix unit truncates f32 inputs
        vectors = [base]
    if subject.k < 4:  # too short to tell much, so only the known units are tried
        known = (adder for key, adder in _KNOWN if key == (base.factors, DType.F32))
        return [replace(base, adder=each) for each in dict.fromkeys(known)] + vectors
    if base.factors is None:
        return vectors
    return _matrix_unit_candidates(crafter, base) + short_tile_candidates(crafter, base) + vectors


def _input_conversion(subject: Subject, rng: np.random.Generator) -> MeasuredOrder:
    """An order with the subject's rounding of f32 inputs, and its matrix unit's input format."""
    if subject.type != DType.F32:
        return subject.order(factors=str(subject.type))
    columns = np.zeros((subject.k, min(max(subject.sums_per_call, 4), 32)))
    columns[0] = rng.uniform(1, 2, columns.shape[1]) * 2.0 ** np.resize([0, -20], columns.shape[1])
    sums = subject.sums(np.ones(subject.k), columns)
    guesses = [subject.order(), subject.order(factors="tf32", adder=_WIDEST_ADDER)]
    guesses += [subject.order(rounding=name, factors=name) for name in ("tf32", "bf16", "f16")]
    for guess in guesses:
        if reproduces(guess, sums):
            return guess
    raise NotExplained("a single product does not match f32, tf32, bf16 or f16 inputs")


def _matrix_unit_candidates(crafter: SumCrafter, base: MeasuredOrder) -> list[MeasuredOrder]:
    """Orders whose matrix instruction reproduces the shortest sums. There may be none."""
    step, k = crafter.stride, crafter.subject.k
    count = crafter.count(128)
    depths = np.linspace(6, 32, count)
    within = crafter.measure(crafter.small_products(np.full(count, 4), depths), 0, step)
    guesses = [
        replace(base, adder=Adder(4, bits, truncation, final="nearest"))
        for bits, truncation in product(range(8, MOST_FRACTION_BITS + 1), _TRUNCATIONS)
    ]
    adders = [each.adder for each in guesses if _fits_any_result_rounding(each, within)]
    if not adders:
        return []
    size = _instruction_length(crafter)

    # The first instruction's result includes the large product, and the second one cancels it.
    depths = np.linspace(4, 27, count)
    products = crafter.small_products(np.full(count, size), depths)
    across = crafter.measure(products, 0, size if size < k else step)
    sums = [("f32", bits) for bits in (23, 13)] + [("f16", 10)] * (base.factors in _SUMMED_IN_F16)
    guesses = [
        replace(
            base,
            accumulator=accumulator,
            adder=replace(adder, terms=size, entry=entry, final=final, result_bits=bits),
        )
        for adder, entry, final, (accumulator, bits) in product(adders, _ENTRIES, _FINALS, sums)
        if adder is not None
    ]
    fitting = [_with_known_least_exponent(x) for x in guesses if reproduces(x, across, within)]
    return sorted(fitting, key=lambda each: not _is_known(each))[:4]


def _fits_any_result_rounding(order: MeasuredOrder, sums: ProbedSums) -> bool:
    assert order.adder is not None
    kinds = [order, replace(order, adder=replace(order.adder, final="zero"))]
    kinds.append(replace(order, adder=replace(order.adder, final="zero", result_bits=13)))
    if order.factors in _SUMMED_IN_F16:
        kinds.append(replace(order, accumulator="f16", adder=replace(order.adder, result_bits=10)))
    return any(reproduces(each, sums) for each in kinds)


def _instruction_length(crafter: SumCrafter) -> int:
    """The instruction's k, found by where a tiny product first survives the large pair."""
    sizes = [size for size in (4, 8, 16) if size + 1 < crafter.subject.k]
    if not sizes:
        return 4
    products = np.zeros((crafter.subject.k, len(sizes)))
    products[np.add(sizes, 1), range(len(sizes))] = 2.0 ** (-15 if crafter.stride == 2 else -17)
    survives = crafter.measure(products, 0, crafter.stride).results != 0
    return next((size for size, ends in zip(sizes, survives, strict=True) if ends), 2 * sizes[-1])


def with_underflow(
    order: MeasuredOrder, subject: Subject, rng: np.random.Generator
) -> MeasuredOrder:
    """`order`, with the matrix unit's handling of subnormal inputs and of tiny products."""
    if order.adder is None or subject.type.bits == 8:
        return order
    narrow = "f16" in (order.factors, order.rounding)
    tiny, large, subnormal = (-12, 10, -17) if narrow else (-68, 100, -129)
    count, measured = min(max(subject.sums_per_call, 2), 64), []
    for of_row, of_columns in ((tiny, tiny), (large, subnormal)):
        columns = np.zeros((subject.k, count))
        first = columns[: order.adder.terms]
        values = rng.standard_normal(first.shape)
        first[:] = values * 2.0 ** (of_columns + rng.integers(-2, 3, count))
        measured.append(subject.sums(rng.uniform(1, 2, subject.k) * 2.0**of_row, columns))
    leasts, flushes = (order.adder.least_exponent, *_LEAST_EXPONENTS), (False, True)
    for least, flush in product(leasts, flushes):
        guess = replace(order, adder=replace(order.adder, least_exponent=least, flushes=flush))
        if reproduces(guess, *measured):
            return guess
    raise NotExplained("no known matrix unit handles subnormal inputs and tiny products this way")


def _is_known(order: MeasuredOrder) -> bool:
    return ((order.factors, order.accumulator), order.adder) in _KNOWN


def _with_known_least_exponent(order: MeasuredOrder) -> MeasuredOrder:
    """`order` as a known matrix unit, if one differs only in its least exponent."""
    assert order.adder is not None
    alike = (
        replace(order, adder=replace(order.adder, least_exponent=adder.least_exponent))
        for _, adder in _KNOWN
    )
    return next(filter(_is_known, alike), order)
