"""How k is cut into chains.

Zeros change no sum, so a sum can end at any term. The shortest sum that a guess gets wrong shows
where something new begins. Every way of mending the guess there is tried on the emulator, and the
one that stays right for longest is kept, until none of the sums is wrong.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from emugpu.devices.orders import MOST_LEVELS, Cut, MeasuredOrder
from emugpu.tools.probe.subject import NotExplained, Sums, misses
from emugpu.tools.probe.terms import Terms

Cuts = tuple[Cut, ...]

_FIRST_SUMS, _SUMS_PER_ROUND, _MOST_MENDINGS, _RIVALS = 192, 64, 40, 2
_MOST_EFFORT = 2**24  # terms, summed over all the guesses tried


class Search:
    """Holds every sum that the subject was asked, and the term at which each ends."""

    def __init__(self, terms: Terms) -> None:
        self._terms, self._k, self._least = terms, terms.subject.k, 2 * terms.stride
        self._sums: Sums | None = None
        self._ends, self._effort = np.zeros(0, int), 0
        if self._k > self._least:
            third = -(-terms.count(_FIRST_SUMS) // 3)
            ends = (
                np.linspace(0, self._k, third),
                np.geomspace(2, self._k, third),
                [self._k] * third,
            )
            self._ask(np.concatenate(ends))

    def complete(self, order: MeasuredOrder) -> MeasuredOrder:
        """`order`, with the cuts that give every sum."""
        untried, furthest = [order], 0
        for _ in range(_MOST_MENDINGS):
            if not untried:
                break
            order = untried.pop()
            if self.reach(order) > self._k:
                return order
            end = self._shortest_wrong(order)
            untried += reversed(self._mended(order, end))
            furthest = max(furthest, end)
        raise NotExplained(f"no cut of k into chains gives its sums of the first {furthest} terms")

    def reach(self, order: MeasuredOrder) -> int:
        """The length of the shortest sum that `order` gets wrong, or else more than k."""
        wrong = () if self._sums is None else self._ends[self._wrong(order)]
        return int(min(wrong, default=self._k + 1))

    def _ask(self, ends: np.ndarray) -> None:
        rng, stride = self._terms.rng, self._terms.stride
        ends = np.clip(ends.astype(int), self._least + 1, self._k)
        last, count = (ends - 1) // stride, len(ends)
        later = np.where(rng.random(count) < 0.8, last, rng.integers(1, last + 1))
        earlier = [later - 1, later - 2 ** rng.integers(0, 8, count), rng.integers(0, later), 0]
        earlier_one = np.maximum(np.choose(rng.integers(0, 4, count), earlier), 0)
        products = self._terms.quiet(ends, np.full(count, 27))
        found = self._terms.ask(products, earlier_one * stride, later * stride)
        if self._sums is not None:
            columns = np.hstack([self._sums.columns, found.columns])
            found = Sums(found.row, columns, np.concatenate([self._sums.results, found.results]))
        self._sums, self._ends = found, np.concatenate([self._ends, ends])

    def _wrong(self, order: MeasuredOrder) -> np.ndarray:
        assert self._sums is not None
        return misses(order, self._sums)

    def _shortest_wrong(self, order: MeasuredOrder) -> int:
        """Asks for shorter and shorter sums, until a round finds none that is wrong."""
        known, count = self._k + 1, self._terms.count(_SUMS_PER_ROUND)
        while (end := self.reach(order)) < known:
            known = end
            if end > self._least + 1:
                back = np.geomspace(1, max(2, end / 2), count) * self._terms.rng.uniform(1, 1.3)
                self._ask(end - np.where(np.arange(count) % 4, back, np.arange(count) % 3 + 1))
        return known

    def _mended(self, order: MeasuredOrder, end: int) -> list[MeasuredOrder]:
        """The few changes to `order` that stay right for longest, the best first."""
        assert self._sums is not None
        size = 1 if order.adder is None else order.adder.terms
        starts = {(end - back) // size * size for back in (1, 2, 3, 4)} | {(end - 1) // 8 * 8}
        # A part that begins where an inner one does shows only once a later one joins it.
        starts |= {((end - 1) // x.chunk - 1) * x.chunk for x in order.cuts if x.chunk}
        starts |= {(end - 1) // x * x for x in (16, 32, 64)}
        guesses = [
            replace(order, cuts=cuts)
            for start in sorted(starts - {0}, reverse=True)
            for cuts in _changes(order, start, self._k, size)
            if start > 0 and len(cuts) <= MOST_LEVELS
        ]
        # Short sums cost the least, so each length is tried only on the guesses that passed so far.
        left, scores, length = list(dict.fromkeys(guesses)), {}, end
        while left and length < 2 * self._k:
            chosen = np.flatnonzero((self._ends <= length) & (self._ends > length // 4))
            if not len(chosen):
                length *= 2
                continue
            sums, ends = self._sums.only(chosen, length), self._ends[chosen]
            self._spend(len(left) * min(length, self._k))
            wrong = {each: misses(replace(each, k=len(sums.row)), sums) for each in left}
            for guess, missed in wrong.items():
                if missed.any() and (reach := int(ends[missed].min())) > end:
                    scores[guess] = -reach, int(missed.sum()), len(guess.cuts)
            left, length = [each for each in left if not wrong[each].any()], 2 * length
        return [*left, *sorted(scores, key=scores.__getitem__)][:_RIVALS]

    def _spend(self, terms: int) -> None:
        self._effort += terms
        if self._effort > _MOST_EFFORT:
            raise NotExplained("too many cuts of k were tried, and none gives all its sums")


def _changes(order: MeasuredOrder, start: int, k: int, size: int) -> Iterator[Cuts]:
    """Cuts like the order's in which something begins at term `start`, the plainest first."""
    cuts, terms = order.cuts, np.arange(k)
    narrow = [order.dst] * (order.dst in ("f16", "bf16"))
    sums = "f16" if order.accumulator == "f16" else "f32"
    joins = list(product(["f32", *narrow], dict.fromkeys([sums, "f32", *narrow])))
    for depth in range(len(cuts) + 1):
        place = int(np.searchsorted(terms, start))  # among the terms that this level cuts
        outer, inner = cuts[:depth], cuts[depth:]
        chunks = [chunk for chunk in range(size, place // 2 + 1, size) if place % chunk == 0]
        added = [Cut(place), *(Cut(chunk, place // chunk) for chunk in chunks)] * (place > 0)
        for (stored_as, type_), cut in product(joins, added):
            yield (*outer, replace(cut, stored_as=stored_as, type=type_), *inner)
        if inner:
            for cut in _edits(inner[0], place, joins):
                yield (*outer, cut, *inner[1:])
            parts = _parts_of(inner[0], len(terms))
            terms = terms[parts == parts[min(place, len(terms) - 1)]]


def _edits(cut: Cut, place: int, joins: list[tuple[str, str]]) -> Iterator[Cut]:
    """The cut with other roundings; wrapping round at `place`; or uneven from there on."""
    yield from (replace(cut, stored_as=stored_as, type=type_) for stored_as, type_ in joins)
    if cut.chunk and place > cut.chunk and place % cut.chunk == 0:
        yield replace(cut, parts=place // cut.chunk)
    if cut.parts is None and place:
        before = [at for at in cut.at or range(0, place, cut.chunk or 1) if 0 < at < place]
        yield replace(cut, chunk=None, at=(*before, place))
        if before:
            yield replace(cut, chunk=None, at=tuple(before))


def _parts_of(cut: Cut, count: int) -> np.ndarray:
    if cut.chunk is None:
        return np.searchsorted(cut.at, np.arange(count), side="right")
    return np.arange(count) // cut.chunk % (cut.parts or count)
