"""Finds how the subject splits k into partial sums.

Trailing zeros do not change a sum, so a crafted sum can have any length. The shortest sum that a
guess gets wrong shows where a new partition begins. Every split-K with a boundary there is tried on
the emulator, and the one that stays right for longest is kept, until no sum is wrong.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from emugpu.devices.orders import MOST_BUFFERS, MOST_LEVELS, MeasuredOrder, SplitKLevel
from emugpu.tools.probe.crafted_sums import SumCrafter
from emugpu.tools.probe.short_tile import TILES
from emugpu.tools.probe.subject import NotExplained, ProbedSums, mismatches

Levels = tuple[SplitKLevel, ...]

_FIRST_SUMS, _SUMS_PER_ROUND, _MAX_REPAIRS, _BEAM_WIDTH = 192, 64, 40, 2
_MAX_EFFORT = 2**24  # emulated k elements, summed over all the guesses tried
_EFFORT_OF_PLAN = 2**9  # what planning a guess costs, in the same unit


class SplitKSearch:
    """The state of the search: every sum measured so far, and the length of each."""

    def __init__(self, crafter: SumCrafter) -> None:
        self._crafter, self._k, self._min_length = crafter, crafter.subject.k, 2 * crafter.stride
        self._sums: ProbedSums | None = None
        self._ends, self._effort = np.zeros(0, int), 0
        if self._k > self._min_length:
            third = -(-crafter.count(_FIRST_SUMS) // 3)
            spread = np.linspace(0, self._k, third), np.geomspace(2, self._k, third)
            self._measure(np.concatenate([*spread, [self._k] * third]))

    def complete(self, order: MeasuredOrder) -> MeasuredOrder:
        """`order`, with the split-K levels that reproduce every measured sum."""
        untried, furthest = [order], 0
        for _ in range(_MAX_REPAIRS):
            if not untried:
                break
            order = untried.pop()
            if self.first_mismatch(order) > self._k:
                return order
            end = self._narrow_down_mismatch(order)
            untried += reversed(self._repairs(order, end))
            furthest = max(furthest, end)
        raise NotExplained(f"no split-K reproduces its sums of the first {furthest} products")

    def first_mismatch(self, order: MeasuredOrder) -> int:
        """The length of the shortest sum that `order` gets wrong, or else more than k."""
        wrong = () if self._sums is None else self._ends[mismatches(order, self._sums)]
        return int(min(wrong, default=self._k + 1))

    def _measure(self, ends: np.ndarray) -> None:
        rng, stride = self._crafter.rng, self._crafter.stride
        ends = np.clip(ends.astype(int), self._min_length + 1, self._k)
        last, count = (ends - 1) // stride, len(ends)
        later = np.where(rng.random(count) < 0.8, last, rng.integers(1, last + 1))
        earlier = [later - 1, later - 2 ** rng.integers(0, 8, count), rng.integers(0, later), 0]
        earlier_one = np.maximum(np.choose(rng.integers(0, 4, count), earlier), 0)
        products = self._crafter.small_products(ends, np.full(count, 27))
        found = self._crafter.measure(products, earlier_one * stride, later * stride)
        if self._sums is not None:
            columns = np.hstack([self._sums.columns, found.columns])
            found = ProbedSums(
                found.row, columns, np.concatenate([self._sums.results, found.results])
            )
        self._sums, self._ends = found, np.concatenate([self._ends, ends])

    def _narrow_down_mismatch(self, order: MeasuredOrder) -> int:
        """The shortest wrong length, after measuring ever shorter sums until none is wrong."""
        known, count = self._k + 1, self._crafter.count(_SUMS_PER_ROUND)
        while (end := self.first_mismatch(order)) < known:
            known = end
            if end > self._min_length + 1:
                back = np.geomspace(1, max(2, end / 2), count) * self._crafter.rng.uniform(1, 1.3)
                self._measure(end - np.where(np.arange(count) % 4, back, np.arange(count) % 3 + 1))
        return known

    def _repairs(self, order: MeasuredOrder, end: int) -> list[MeasuredOrder]:
        """The few edits of `order` that stay right furthest beyond `end`, the best first."""
        assert self._sums is not None
        size = 1 if order.adder is None else order.adder.terms
        starts = {(end - back) // size * size for back in (1, 2, 3, 4)} | {(end - 1) // 8 * 8}
        # A boundary shared with an inner level shows only when the next partial sum is added.
        starts |= {((end - 1) // x.chunk - 1) * x.chunk for x in order.cuts if x.chunk}
        starts |= {(end - 1) // x * x for x in (16, 32, 64)}
        tiles: tuple[int, ...] = (1,)
        if order.first_tile > 1:  # which tile it is depends on the partitions' length
            tiles, starts = TILES, {end - back for back in (1, 2, 3, 4)} | starts
        guesses = [
            replace(order, cuts=cuts, first_tile=tile)
            for start in sorted(starts - {0}, reverse=True)
            for cuts in _levels_with_boundary(order, start, self._k, size)
            if start > 0 and len(cuts) <= MOST_LEVELS
            for tile in tiles
        ]
        if order.adder is not None and order.cuts:  # only the last partition may have a short tile
            guesses += [replace(order, first_tile=tile) for tile in TILES]
        # Short sums cost the least, so each length is tried only on the guesses that passed so far.
        passing, scores, length = list(dict.fromkeys(guesses)), {}, end
        while passing and length < 2 * self._k:
            chosen = np.flatnonzero((self._ends <= length) & (self._ends > length // 4))
            if not len(chosen):
                length *= 2
                continue
            ends, wrong = self._ends[chosen], self._mismatches(passing, chosen, length)
            for guess, missed in wrong.items():
                if missed.any() and (shortest := int(ends[missed].min())) > end:
                    scores[guess] = -shortest, int(missed.sum()), len(guess.cuts)
            passing, length = [each for each in passing if not wrong[each].any()], 2 * length
        return [*passing, *sorted(scores, key=scores.__getitem__)][:_BEAM_WIDTH]

    def _mismatches(
        self, guesses: list[MeasuredOrder], chosen: np.ndarray, length: int
    ) -> dict[MeasuredOrder, np.ndarray]:
        """Which of the chosen sums, of at most `length` products, each guess gets wrong."""
        assert self._sums is not None
        # Dropping the zeros at the end would change the length of a short first tile.
        sizes = {x: self._k if x.first_tile > 1 else min(length, self._k) for x in guesses}
        self._effort += sum(sizes.values()) + _EFFORT_OF_PLAN * len(sizes)
        if self._effort > _MAX_EFFORT:
            raise NotExplained("none of the many split-K orders tried reproduces all its sums")
        sums = {k: self._sums.subset(chosen, k) for k in set(sizes.values())}
        return {each: mismatches(replace(each, k=k), sums[k]) for each, k in sizes.items()}


def _levels_with_boundary(order: MeasuredOrder, start: int, k: int, size: int) -> Iterator[Levels]:
    """Variants of the order's split-K levels with a boundary at `start`, the simplest first."""
    cuts, indices = order.cuts, np.arange(k)
    narrow = [order.dst] * (order.dst in ("f16", "bf16"))
    sums = "f16" if order.accumulator == "f16" else "f32"
    combine_types = list(product(["f32", *narrow], dict.fromkeys([sums, "f32", *narrow])))
    yield from _regrouped(cuts, start)
    for depth in range(len(cuts) + 1):
        place = int(np.searchsorted(indices, start))  # counted within this level's k range
        outer, inner = cuts[:depth], cuts[depth:]
        chunks = [chunk for chunk in range(size, place // 2 + 1, size) if place % chunk == 0]
        added = [SplitKLevel(place), *(SplitKLevel(chunk, place // chunk) for chunk in chunks)] * (
            place > 0
        )
        for (stored_as, type_), cut in product(combine_types, added):
            yield (*outer, replace(cut, stored_as=stored_as, type=type_), *inner)
        if inner:
            for cut in _level_edits(inner[0], place, combine_types):
                yield (*outer, cut, *inner[1:])
            parts = _partition_indices(inner[0], len(indices))
            indices = indices[parts == parts[min(place, len(indices) - 1)]]


def _regrouped(cuts: Levels, start: int) -> Iterator[Levels]:
    """Orders in which the chunk at `start` shows that several levels were misread."""
    if not cuts or not (chunk := cuts[0].chunk) or start % chunk or start <= chunk:
        return
    count, buffers = start // chunk, cuts[0].parts or 1
    if max(count, buffers) > MOST_BUFFERS:
        return
    # It is the last partition, and leads the buffers, as in cuBLAS's xmma kernels.
    yield (SplitKLevel(chunk, count + 1, buffers=count // 2 + 1, last_leads=True),)
    # It continues the first partition, as in `dot`, where only now a thread has two products.
    inner = tuple(cut for cut in cuts if cut.chunk != chunk)
    for threads in (inner, inner + inner[-1:]):
        yield (SplitKLevel(chunk, count, buffers=buffers), *threads)


def _level_edits(
    cut: SplitKLevel, place: int, combine_types: list[tuple[str, str]]
) -> Iterator[SplitKLevel]:
    """The level with other types, with partitions that repeat from `place`, or uneven ones."""
    yield from (replace(cut, stored_as=stored_as, type=type_) for stored_as, type_ in combine_types)
    if cut.chunk and place > cut.chunk and place % cut.chunk == 0:
        yield replace(cut, parts=place // cut.chunk)
    if cut.parts is None and place:
        before = [at for at in cut.at or range(0, place, cut.chunk or 1) if 0 < at < place]
        yield replace(cut, chunk=None, at=(*before, place))
        if before:
            yield replace(cut, chunk=None, at=tuple(before))


def _partition_indices(cut: SplitKLevel, count: int) -> np.ndarray:
    if cut.chunk is None:
        return np.searchsorted(cut.at, np.arange(count), side="right")
    return np.arange(count) // cut.chunk % (cut.parts or count)
