"""The levels of the reduction that a kernel's order gives for one k."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from emugpu.devices.kernel_order import KernelOrder
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.reduction import Level

_WARP_BUFFERS = (4, 8, 2, 2)
"""How `reduce_1Block` adds the sums of its 128 threads, from the last addition to the first."""


def partition_length(order: KernelOrder, k: int, parts: int, multiple: int) -> int:
    """How many consecutive products go to one split-K partition."""
    if order.split == "interleaved":
        return multiple
    if order.split == "contiguous" or parts == 1:
        return round_up(ceil_div(k, parts), multiple)
    if order.split == "short_last":
        return max(k // (parts - 1) // multiple, 1) * multiple
    return max(ceil_div(k, multiple) // parts, 1) * multiple


def levels_of(order: KernelOrder, k: int, parts: int, chunk: int) -> tuple[Level, ...]:
    """The levels, outermost first, without those that would leave their range whole."""
    wanted = (*_split_k(order, k, parts, chunk), *_within_partition(order, k, parts, chunk))
    return tuple(_needed(wanted, k))


def _split_k(order: KernelOrder, k: int, parts: int, chunk: int) -> Iterator[Level]:
    plain = Level(parts=parts, chunk=chunk, among="groups")
    if order.combine == "warp":
        yield replace(plain, buffers=_WARP_BUFFERS[0], inner_buffers=_WARP_BUFFERS[1:])
    elif order.combine == "buffers":
        yield replace(plain, buffers=ceil_div(parts, 2), last_leads=True)
    elif order.split == "long_last" and 1 < parts < ceil_div(k, chunk):
        yield Level(cuts=tuple(range(chunk, parts * chunk, chunk)), among="groups")
    else:
        yield plain


def _within_partition(order: KernelOrder, k: int, parts: int, chunk: int) -> Iterator[Level]:
    length = min(chunk, k) if parts > 1 and order.split != "interleaved" else ceil_div(k, parts)
    threads = order.threads
    run = min(order.run, ceil_div(length, threads)) if order.shortens_runs else order.run
    while order.tree and threads % 2 == 0:
        yield Level(parts=2, chunk=run, among="threads")
        threads //= 2
    rest = Level(parts=threads, chunk=run, among="threads")
    # An odd number of threads adds like the next power of two.
    halvings = (2,) * threads.bit_length()
    yield replace(rest, buffers=2, inner_buffers=halvings) if order.tree else rest
    yield Level(parts=order.accumulators, chunk=1)
    if order.restart:
        yield Level(chunk=order.restart)


def _needed(levels: Iterable[Level], longest: int) -> Iterator[Level]:
    """Each level in its simplest form for ranges of up to `longest`, unless it divides none."""
    for level in levels:
        if level.cuts:
            longest -= level.cuts[-1]
            yield level
            continue
        assert level.chunk is not None
        chunks = ceil_div(longest, level.chunk)
        parts = min(level.parts or chunks, chunks)
        if parts == 1:
            continue
        rounds, rest = divmod(longest, parts * level.chunk)
        longest = rounds * level.chunk + min(rest, level.chunk)
        if parts != level.parts and level.last_leads:  # The partition that leads is empty.
            level = replace(level, last_leads=False)
        if level.has_buffers and (parts <= max(level.buffers, 2) or level.buffers == 1):
            level = replace(level, buffers=1, inner_buffers=(), last_leads=False)
        if level.inner_buffers:
            inner = _needed_buffers(level.inner_buffers, ceil_div(parts, level.buffers))
            level = replace(level, inner_buffers=tuple(inner))
        yield level if level.parts in (None, parts) else replace(level, parts=parts)


def _needed_buffers(counts: tuple[int, ...], sums: int) -> Iterator[int]:
    """The counts of inner buffers, up to one at which no buffer would get several of the sums."""
    for count in counts:
        if sums <= count:
            return
        yield count
        sums = ceil_div(sums, count)
