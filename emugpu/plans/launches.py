"""Splitting a problem into kernel launches."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

from emugpu.devices.strategy import Strategy, uses_slm
from emugpu.errors import Unsupported
from emugpu.problem.gemm_desc import GemmDesc

Range3 = tuple[int, int, int]


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


class WorkSizes(NamedTuple):
    """OpenCL's global and local work sizes."""

    gws: Range3
    lws: Range3


@dataclass(frozen=True)
class Launch:
    """One kernel launch: a block of C in every batch entry, for one block of k. Column-major.

    `gws` and `lws` are what the library enqueues. If that is not one thread for each tile of C, as
    with a split-K or persistent work-groups, `tile_grid` has the sizes that would be.
    """

    start_m: int
    start_n: int
    start_k: int
    size_m: int
    size_n: int
    size_k: int
    off_a: int
    off_b: int
    off_c: int
    beta: float
    last_k_block: bool
    gws: Range3
    lws: Range3
    tile_grid: WorkSizes | None = None

    @property
    def grid(self) -> WorkSizes:
        """The sizes from which emugpu's back ends find each thread's outputs."""
        return self.tile_grid or WorkSizes(self.gws, self.lws)


@dataclass(frozen=True, repr=False)
class TiledLaunches(Sequence[Launch]):
    """The launches of oneDNN's loop over blocks: k outermost, then m, then n.

    They are made on demand, since a long k gives very many. `enqueued` is the library's own size of
    every launch, if it is known not to follow from the tiles.
    """

    gemm: GemmDesc
    strategy: Strategy
    block_k: int
    beta: float
    enqueued: WorkSizes | None = None

    @property
    def block_m(self) -> int:
        return round_up(self.strategy.block_m, self.strategy.unroll_m)

    @property
    def block_n(self) -> int:
        return round_up(self.strategy.block_n, self.strategy.unroll_n)

    @property
    def counts(self) -> Range3:
        """The number of blocks along k, m and n. With k = 0 there is one block, whose size is 0."""
        gemm = self.gemm
        along_k = ceil_div(gemm.k, self.block_k) if self.block_k else 1
        return along_k, ceil_div(gemm.m, self.block_m), ceil_div(gemm.n, self.block_n)

    def __len__(self) -> int:
        along_k, along_m, along_n = self.counts
        count = along_k * along_m * along_n if self.gemm.batch else 0
        if count > sys.maxsize:
            raise Unsupported(f"the problem is too large: it would take {count:.3g} launches")
        return count

    @overload
    def __getitem__(self, index: int) -> Launch: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Launch, ...]: ...
    def __getitem__(self, index: int | slice) -> Launch | tuple[Launch, ...]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return tuple(self[each] for each in chosen)
        _, along_m, along_n = self.counts
        return self.at(chosen // along_n // along_m, chosen // along_n % along_m, chosen % along_n)

    def at(self, index_k: int, index_m: int, index_n: int) -> Launch:
        gemm = self.gemm
        i, j, h = index_m * self.block_m, index_n * self.block_n, index_k * self.block_k
        size_m, size_n = min(self.block_m, gemm.m - i), min(self.block_n, gemm.n - j)
        grid = work_sizes(self.strategy, size_m, size_n, gemm.batch)
        gws, lws = self.enqueued or grid
        return Launch(
            start_m=i,
            start_n=j,
            start_k=h,
            size_m=size_m,
            size_n=size_n,
            size_k=min(self.block_k, gemm.k - h),
            off_a=h + i * gemm.lda if gemm.transa else i + h * gemm.lda,
            off_b=j + h * gemm.ldb if gemm.transb else h + j * gemm.ldb,
            off_c=i + j * gemm.ldc,
            beta=1.0 if h else self.beta,
            last_k_block=gemm.k - h <= self.block_k,
            gws=gws,
            lws=lws,
            tile_grid=None if (gws, lws) == grid else grid,
        )

    def __repr__(self) -> str:
        shown = [repr(launch) for launch in self[:3]]
        return f"[{', '.join(shown)}{f', ... {len(self)} in all' if len(self) > 3 else ''}]"


def work_sizes(strategy: Strategy, size_m: int, size_n: int, batch: int) -> WorkSizes:
    """OpenCL's global and local work sizes for one block of C."""
    threads = [ceil_div(size_m, strategy.unroll_m), ceil_div(size_n, strategy.unroll_n)]
    group = [strategy.wg_m, strategy.wg_n]
    if strategy.loop_order == "nmk":
        threads.reverse()
        group.reverse()
    if strategy.fused_eus and group[0] > 1:
        threads[0] = round_up(threads[0], 2)
    for dim in (0, 1):
        if strategy.fixed_wg or uses_slm(strategy) or threads[dim] > group[dim]:
            threads[dim] = round_up(threads[dim], group[dim])
        else:
            group[dim] = threads[dim]
    lanes = strategy.subgroup_size
    return WorkSizes((lanes * threads[0], threads[1], batch), (lanes * group[0], group[1], 1))


def whole_launch(gemm: GemmDesc, beta: float, gws: Range3, lws: Range3) -> tuple[Launch, ...]:
    """The single launch of a reference kernel, or none if dst is empty."""
    if 0 in (gemm.m, gemm.n, gemm.batch):
        return ()
    return (Launch(0, 0, 0, gemm.m, gemm.n, gemm.k, 0, 0, 0, beta, True, gws, lws),)
