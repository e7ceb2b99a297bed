"""How work-groups, and the threads in one, share out the instructions of an order of summation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from emugpu.backends.cpu.routes import Route, runs_of
from emugpu.plans.order import Chain, Join, Open, Order


class Shares(NamedTuple):
    """Spans of an order's instructions. Each of `parts` leaves one sum, and has its own worker.

    Whoever gathers those sums follows `before`, then for each part the join that comes right
    after it, and then `after`.
    """

    before: range
    parts: list[range]
    after: range

    @property
    def is_shared(self) -> bool:
        return bool(self.before)


class Assignment(NamedTuple):
    """What one work-group sums: the `part` of those of `groups`, shared among its `threads`."""

    order: Order
    route: Route
    groups: Shares
    part: int
    threads: Shares


def works_of(order: Order, route: Route) -> list[Assignment]:
    """One for each of the work-groups that have the same outputs."""
    groups = shares_of(order, range(len(order.instructions)), "groups")
    return [
        Assignment(order, route, groups, part, shares_of(order, span, "threads"))
        for part, span in enumerate(groups.parts)
    ]


def shares_of(order: Order, span: range, among: str) -> Shares:
    """The parts of the level that is summed `among` those; without one, `span` as the only part."""
    inner = span
    while isinstance(first := order.instructions[inner.start], Open):
        parts = list(_parts(order, inner))
        if first.level.among == among:
            return Shares(range(span.start, inner.start + 1), parts, range(inner.stop, span.stop))
        if len(parts) > 1:
            break
        inner = parts[0]
    return Shares(range(0), [span], range(0))


def _parts(order: Order, span: range) -> Iterator[range]:
    start, sums = span.start + 1, 0
    for index in span[1:]:
        sums += -1 if isinstance(order.instructions[index], Join) else 1
        if sums == 0:
            yield range(start, index)
            start = index + 1


def panels_of(order: Order, chain: Chain, depth: int, start_k: int) -> Iterator[list[range]]:
    """A chain's terms, `depth` at a time, each lot as a few ranges of k."""
    for begin in range(chain.begin, chain.end, depth):
        runs = runs_of(order, chain._replace(begin=begin, end=min(begin + depth, chain.end)))
        yield [range(start_k + run.start, start_k + run.stop, run.step) for run in runs]


def panel_count(order: Order, span: range, depth: int) -> int:
    chains = (order.instructions[index] for index in span)
    return sum(len(range(x.begin, x.end, depth)) for x in chains if isinstance(x, Chain))
