"""The order of summation along k: split-K, stream-K, k blocks and scale groups."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from emugpu.plans.launches import ceil_div
from emugpu.problem.dtypes import DType


@dataclass(frozen=True, kw_only=True)
class Level:
    """One division of a range of k into partitions, whose partial sums are added one by one.

    **The partitions.** Position p of the range is in partition `(p // chunk) % parts`. Without
    `parts`, each chunk is a partition. Without `chunk`, the partitions are contiguous and equal,
    with their length rounded up to a `multiple`. `cuts` replaces all three fields by the positions
    at which the range is cut. The next level divides each partition again. After the last level,
    each is accumulated sequentially from +0. So a reduction tree is several levels of two
    partitions. With a `remainder` of (unroll, step, least), what follows the range's last whole
    unroll is cut every step, and not every `chunk`. So is all of a range shorter than least.

    **The combine step.** With t a partial sum, and x initialised to what `onto` names:

        t = t converted to f32, if it is s32 and `type` is not
        for each of `scales`:   t = t * that operand's value at the partition's first k, in f32
        t = t rounded to `stored_as`
        x = x + t in f32, rounded to `type`       # for s32, t is rounded and the sum wraps

    `fused` makes the last scale and the addition one fused multiply-add. A `type` of None keeps t's
    type. If `onto` is "nothing", the first t becomes x. An empty partition gives +0. With a
    `beta`, the first addition is the fused multiply-add x = x * beta + t. "bias" takes the place of
    an epilogue step, in a reduction of one k block. Only the range that holds k = 0 starts from it,
    and the others from nothing, so an inner level can add it to an outer level's first partition.

    With several `buffers`, partition i is added to buffer `i % buffers`, which starts from nothing,
    and then the buffers are added in order to what `onto` names. With `last_leads`, the last
    partition has a buffer of its own, which is added first. For each count of `inner_buffers` in
    turn, a buffer's partitions are gathered again in so many. Such a level does not race.

    `among` says who computes the partitions on the GPU: one "thread", the "threads" of a work-group
    through local memory, or several work-"groups" through global memory. `race` says which partial
    sums arrive in an order that depends on timing, as with atomics. Neither field changes the bits
    unless the reduction has a `race_seed`.
    """

    parts: int | None = None
    chunk: int | None = None
    multiple: int = 1
    cuts: tuple[int, ...] | None = None
    remainder: tuple[int, int, int] | None = None
    scales: tuple[str, ...] = ()
    fused: bool = False
    stored_as: DType | None = None
    type: DType | None = None
    onto: Literal["nothing", "zero", "dst", "bias"] = "nothing"
    beta: float = 1.0
    buffers: int = 1
    inner_buffers: tuple[int, ...] = ()
    last_leads: bool = False
    among: Literal["thread", "threads", "groups"] = "thread"
    race: Literal["none", "all", "after_first"] = "none"

    @property
    def has_buffers(self) -> bool:
        return self.buffers > 1 or self.last_leads or bool(self.inner_buffers)

    def count_parts(self, size_k: int) -> int:
        """The number of partitions into which it divides `size_k` elements, empty ones included."""
        if self.cuts is not None:
            return len(self.cuts) + 1
        return self.parts or (max(1, ceil_div(size_k, self.chunk)) if self.chunk else 1)


@dataclass(frozen=True)
class Region:
    """A box of dst, and the levels of its sums. `batch` counts batch entries in row-major order."""

    batch: range
    rows: range
    columns: range
    levels: tuple[Level, ...]


@dataclass(frozen=True)
class Reduction:
    """k is taken in blocks of `block_k`, one launch each, and `levels` divide each block.

    Between blocks, the sum is stored in dst. Levels come outermost first. `exceptions` are disjoint
    boxes of dst that have other levels, as under stream-K; all sums must end in the same type.
    Partial sums that race are added in ascending order, or in another legal order that `race_seed`
    picks.

    With a `first_tile` of T, each sequential accumulation takes its short k tile first, as CUTLASS
    does: its first `length % T` terms are padded with zeros to whole instructions.
    """

    block_k: int
    levels: tuple[Level, ...] = ()
    exceptions: tuple[Region, ...] = ()
    race_seed: int | None = None
    first_tile: int = 1

    @property
    def is_sequential(self) -> bool:
        """Whether each k block is one sequential accumulation, with no split-K."""
        return not self.levels and not self.exceptions

    @property
    def all_levels(self) -> tuple[Level, ...]:
        """The usual levels, and those of the exceptions."""
        return (*self.levels, *(level for region in self.exceptions for level in region.levels))

    @property
    def races(self) -> bool:
        """Whether the real kernel's order of additions depends on timing."""
        return any(level.race != "none" for level in self.all_levels)

    def sum_type(self, accumulator: DType) -> DType:
        """The type of the finished sum, which is the input of the epilogue."""
        return next((level.type for level in self.levels if level.type is not None), accumulator)

    def regions(self, batch: int, rows: int, columns: int) -> list[Region]:
        """Disjoint boxes that cover a dst of this size: the exceptions, and the gaps among them."""
        found = list(self.exceptions)
        for entries in _bands([each.batch for each in self.exceptions], batch):
            in_entries = [each for each in self.exceptions if entries.start in each.batch]
            for band in _bands([each.rows for each in in_entries], rows):
                taken = [each.columns for each in in_entries if band.start in each.rows]
                gaps = [gap for gap in _bands(taken, columns) if gap not in taken]
                found += [Region(entries, band, gap, self.levels) for gap in gaps]
        return found


def _bands(ranges: list[range], size: int) -> list[range]:
    """The intervals into which the ends of `ranges` divide 0 to `size`."""
    edges = sorted({0, size, *(edge for each in ranges for edge in (each.start, each.stop))})
    return list(map(range, edges, edges[1:]))
