"""The staging and the instruction, from sums of the first few terms."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from emugpu.devices.orders import MeasuredOrder
from emugpu.devices.units import MOST_FRACTION_BITS, UNITS, Adder
from emugpu.problem.dtypes import DType
from emugpu.tools.probe.subject import NotExplained, Subject, Sums, misses
from emugpu.tools.probe.terms import Terms

_CUTS: Any = ("zero", "floor")
_ENTRIES: Any = ("joint", "late")
_FINALS: Any = ("zero", "nearest")
_CUT = Adder(4, MOST_FRACTION_BITS)
_LEAST_EXPONENTS = (-300, -133, -132, -126, -21, -20, -19)
_KNOWN = [(key, adder) for unit in UNITS.values() for key, adder in unit.items()]
_SUMMED_IN_F16 = {factors for (factors, sums), _ in _KNOWN if sums == DType.F16}


def instructions(terms: Terms) -> list[MeasuredOrder]:
    """One chain of each instruction that fits, the likeliest first."""
    subject = terms.subject
    staged = _staged(subject, terms.rng)
    sums = ("f32", "f16") if subject.type == DType.F16 else ("f32",)
    vectors = [replace(staged, accumulator=each, adder=None, factors=None) for each in sums]
    if staged.adder is not None:  # only a matrix unit cuts f32 factors short
        vectors = [staged]
    if subject.k < 4:  # too short to tell much, so only the known units are tried
        known = (adder for key, adder in _KNOWN if key == (staged.factors, DType.F32))
        return [replace(staged, adder=each) for each in dict.fromkeys(known)] + vectors
    return vectors if staged.factors is None else _units(terms, staged) + vectors


def _staged(subject: Subject, rng: np.random.Generator) -> MeasuredOrder:
    """With the rounding of f32 factors, and the format that a matrix unit would have."""
    if subject.type != DType.F32:
        return subject.order(factors=str(subject.type))
    columns = np.zeros((subject.k, min(max(subject.width, 4), 32)))
    columns[0] = rng.uniform(1, 2, columns.shape[1]) * 2.0 ** np.resize([0, -20], columns.shape[1])
    sums = subject.sums(np.ones(subject.k), columns)
    guesses = [subject.order(), subject.order(factors="tf32", adder=_CUT)]
    guesses += [subject.order(rounding=name, factors=name) for name in ("tf32", "bf16", "f16")]
    for guess in guesses:
        if not misses(guess, sums).any():
            return guess
    raise NotExplained("a single product is not that of f32, tf32, bf16 or f16 factors")


def _units(terms: Terms, staged: MeasuredOrder) -> list[MeasuredOrder]:
    """Empty if the first terms are not added as by one instruction of a matrix unit."""
    step, k = terms.stride, terms.subject.k
    count = terms.count(128)
    depths = np.linspace(6, 32, count)
    within = terms.ask(terms.quiet(np.full(count, 4), depths), 0, step)
    guesses = [
        replace(staged, adder=Adder(4, bits, cut, final="nearest"))
        for bits, cut in product(range(8, MOST_FRACTION_BITS + 1), _CUTS)
    ]
    cuts = [each.adder for each in guesses if _fits_somehow(each, within)]
    if not cuts:
        return []
    size = _size(terms)

    # One instruction's sum with its loud term in it, which the next instruction takes away.
    depths = np.linspace(4, 27, count)
    across = terms.ask(terms.quiet(np.full(count, size), depths), 0, size if size < k else step)
    sums = [("f32", bits) for bits in (23, 13)] + [("f16", 10)] * (staged.factors in _SUMMED_IN_F16)
    guesses = [
        replace(
            staged,
            accumulator=accumulator,
            adder=replace(adder, terms=size, entry=entry, final=final, result_bits=bits),
        )
        for adder, entry, final, (accumulator, bits) in product(cuts, _ENTRIES, _FINALS, sums)
        if adder is not None
    ]
    fitting = [x for x in guesses if not misses(x, across).any() and not misses(x, within).any()]
    return sorted(map(_with_known_corners, fitting), key=lambda each: not is_known(each))[:4]


def _fits_somehow(order: MeasuredOrder, sums: Sums) -> bool:
    """Whether it gives the sums with any of the usual roundings of its result."""
    assert order.adder is not None
    kinds = [order, replace(order, adder=replace(order.adder, final="zero"))]
    kinds.append(replace(order, adder=replace(order.adder, final="zero", result_bits=13)))
    if order.factors in _SUMMED_IN_F16:
        kinds.append(replace(order, accumulator="f16", adder=replace(order.adder, result_bits=10)))
    return any(not misses(each, sums).any() for each in kinds)


def _size(terms: Terms) -> int:
    """The terms of an instruction: a very quiet one vanishes if it shares the loud pair's."""
    sizes = [size for size in (4, 8, 16) if size + 1 < terms.subject.k]
    if not sizes:
        return 4
    products = np.zeros((terms.subject.k, len(sizes)))
    products[np.add(sizes, 1), range(len(sizes))] = 2.0 ** (-15 if terms.stride == 2 else -17)
    survives = terms.ask(products, 0, terms.stride).results != 0
    return next((size for size, ends in zip(sizes, survives, strict=True) if ends), 2 * sizes[-1])


def with_corners(order: MeasuredOrder, subject: Subject, rng: np.random.Generator) -> MeasuredOrder:
    """With the unit's treatment of subnormal factors and of tiny products."""
    if order.adder is None or subject.type.bits == 8:
        return order
    narrow = "f16" in (order.factors, order.rounding)
    tiny, large, subnormal = (-12, 10, -17) if narrow else (-68, 100, -129)
    count, asked = min(max(subject.width, 2), 64), []
    for of_row, of_columns in ((tiny, tiny), (large, subnormal)):
        columns = np.zeros((subject.k, count))
        first = columns[: order.adder.terms]
        first[:] = rng.standard_normal(first.shape) * 2.0 ** (
            of_columns + rng.integers(-2, 3, count)
        )
        asked.append(subject.sums(rng.uniform(1, 2, subject.k) * 2.0**of_row, columns))
    leasts, flushes = (order.adder.least_exponent, *_LEAST_EXPONENTS), (False, True)
    for least, flush in product(leasts, flushes):
        guess = replace(order, adder=replace(order.adder, least_exponent=least, flushes=flush))
        if not any(misses(guess, each).any() for each in asked):
            return guess
    raise NotExplained("subnormal factors or tiny products are not treated as by any known unit")


def is_known(order: MeasuredOrder) -> bool:
    return ((order.factors, order.accumulator), order.adder) in _KNOWN


def _with_known_corners(order: MeasuredOrder) -> MeasuredOrder:
    """With the least exponent of a known unit that is otherwise the same, if there is one."""
    assert order.adder is not None
    alike = (
        replace(order, adder=replace(order.adder, least_exponent=adder.least_exponent))
        for _, adder in _KNOWN
    )
    return next(filter(is_known, alike), order)
