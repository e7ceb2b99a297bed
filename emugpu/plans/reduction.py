"""How k is cut into chains, and how the chains' sums are joined."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from emugpu.problem.dtypes import DType


@dataclass(frozen=True, kw_only=True)
class Level:
    """One cut of a sequence of terms into parts, whose sums are then added one by one.

    **The parts.** The term at position p of the sequence is in part `(p // chunk) % parts`.
    Without `parts`, each chunk is a part. Without `chunk`, the parts are equal runs, whose length
    is rounded up to a `multiple`. `cuts` replaces all three by the positions at which parts begin.
    The next level cuts each part's terms again, and after the last each part is a chain from +0.
    So a tree of additions is several levels of two parts.

    **The join.** With t a part's sum, and x what `onto` names:

        t = t converted to f32, if it is s32 and `type` is not
        for each of `scales`:   t = t * that operand's value at the part's first term, in f32
        t = t rounded to `stored_as`
        x = x + t in f32, rounded to `type`       # for s32, t is rounded and the sum wraps

    `fused` makes the last scale and the addition one fused multiply-add. `type` None is that of t.
    With `onto` "nothing", the first t becomes x. A part without terms gives +0.

    `among` says who sums the parts on the GPU: one "thread", the "threads" of a work-group through
    local memory, or several work-"groups" through global memory. `race` says which parts arrive in
    an order that depends on timing. Neither changes a bit unless the reduction has a `race_seed`.
    """

    parts: int | None = None
    chunk: int | None = None
    multiple: int = 1
    cuts: tuple[int, ...] | None = None
    scales: tuple[str, ...] = ()
    fused: bool = False
    stored_as: DType | None = None
    type: DType | None = None
    onto: Literal["nothing", "zero", "dst"] = "nothing"
    among: Literal["thread", "threads", "groups"] = "thread"
    race: Literal["none", "all", "after_first"] = "none"


@dataclass(frozen=True)
class Region:
    """A box of dst and its levels. `batch` numbers the batch entries in row-major order."""

    batch: range
    rows: range
    columns: range
    levels: tuple[Level, ...]


@dataclass(frozen=True)
class Reduction:
    """Each run of `block_k` terms is a launch that passes through dst, and is cut by `levels`.

    Levels come outermost first. `exceptions` are boxes of dst, none overlapping another, that are
    cut otherwise, as under stream-k; their sums must end in the same type. Racing parts are
    joined in ascending order, or in another legal one that `race_seed` picks.
    """

    block_k: int
    levels: tuple[Level, ...] = ()
    exceptions: tuple[Region, ...] = ()
    race_seed: int | None = None

    @property
    def is_sequential(self) -> bool:
        """Whether each k block is a single ascending chain."""
        return not self.levels and not self.exceptions

    @property
    def races(self) -> bool:
        """Whether the real kernel's order of additions depends on timing."""
        every = (self.levels, *(region.levels for region in self.exceptions))
        return any(level.race != "none" for levels in every for level in levels)

    def sum_type(self, accumulator: DType) -> DType:
        """The type of the finished sum, which the steps take over."""
        return next((level.type for level in self.levels if level.type is not None), accumulator)

    def regions(self, batch: int, rows: int, columns: int) -> list[Region]:
        """Boxes that cover a dst of that size once: the exceptions, and the gaps between them."""
        found = list(self.exceptions)
        for entries in _bands([each.batch for each in self.exceptions], batch):
            in_entries = [each for each in self.exceptions if entries.start in each.batch]
            for band in _bands([each.rows for each in in_entries], rows):
                taken = [each.columns for each in in_entries if band.start in each.rows]
                gaps = [gap for gap in _bands(taken, columns) if gap not in taken]
                found += [Region(entries, band, gap, self.levels) for gap in gaps]
        return found


def _bands(ranges: list[range], size: int) -> list[range]:
    """0 to `size`, cut wherever one of `ranges` begins or ends."""
    edges = sorted({0, size, *(edge for each in ranges for edge in (each.start, each.stop))})
    return list(map(range, edges, edges[1:]))
