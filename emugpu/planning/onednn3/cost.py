"""oneDNN's three cost models, which score a kernel and choose its split-K.

The order of the floating-point operations is oneDNN's own, so that scores agree to the last bit.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from emugpu.planning.onednn3.catalogue import CatalogueEntry
from emugpu.planning.onednn3.query import Query
from emugpu.plans.launches import ceil_div, round_up


class ScoredSplit(NamedTuple):
    """A kernel's score, where lower is better, and the split-K that achieves it.

    Models E and S score in cycles summed over all EUs. Model W's score is only a rank.
    """

    score: float
    is_global: bool = False  # work-groups share k, and add their sums atomically
    is_stream: bool = False  # stream-K: only the last tiles are split
    k0: int = 0  # the k elements that one thread sums
    wg_k: int = 1  # the threads of a work-group that share k


class Grid(NamedTuple):
    """How a kernel's work-groups cover the result, and how many threads the GPU holds."""

    groups_m: int
    groups_n: int
    wg_m: int
    wg_n: int
    threads: int
    capacity: int  # threads resident on the whole GPU
    wave: int  # threads that give each core one work-group
    waves_resident: int


def grid_of(entry: CatalogueEntry, query: Query) -> Grid:
    gpu = query.gpu
    tiles_m, tiles_n = -(-query.m // entry.unroll_m), -(-query.n // entry.unroll_n)
    groups_m, groups_n = -(-tiles_m // entry.wg_m), -(-tiles_n // entry.wg_n)
    wg_m = entry.wg_m if entry.wg_fixed else min(entry.wg_m, tiles_m)
    wg_n = entry.wg_n if entry.wg_fixed else min(entry.wg_n, tiles_n)
    if entry.c_interleave:
        groups_n = round_up(groups_n, 64 // query.dst_bytes)
    per_group = wg_m * wg_n * entry.wg_expand * (1 if entry.k_stream else entry.wg_k)
    threads = groups_m * groups_n * per_group * query.matmul.batch
    capacity, wave = gpu.capacity(entry.grf), per_group * gpu.cores
    return Grid(groups_m, groups_n, wg_m, wg_n, threads, capacity, wave, -(-capacity // wave))


def estimate(entry: CatalogueEntry, query: Query) -> ScoredSplit:
    grid = grid_of(entry, query)
    if entry.model == "W":
        return _by_priority(entry, query, grid)
    if entry.model == "S":
        least, base, per_wave = (
            (entry.Cm1, entry.C01, entry.C11) if query.beta else (entry.Cm0, entry.C00, entry.C10)
        )
        overhead = max(least, base + ceil_div(grid.threads, grid.wave) * per_wave)
        work = _work(
            entry, query, grid, grid.threads, query.k, grid.wave, grid.waves_resident, False
        )
        return ScoredSplit(overhead + work, entry.k_global, entry.k_stream)
    if entry.k_global:
        return _best_global(entry, query, grid)
    if entry.k_stream:
        return _best_stream(entry, query, grid)
    return _timed(entry, query, grid, grid.threads)


def _by_priority(entry: CatalogueEntry, query: Query, grid: Grid) -> ScoredSplit:
    k, rank, k0, wg_k = query.k, entry.priority, 0, 1
    if entry.k_local:
        k0 = round_up(ceil_div(k, entry.wg_k), entry.k_step)
        wg_k = entry.wg_k if entry.fixed_wg_k else min(entry.wg_k, ceil_div(k, k0))
    if rank <= 10_000 and entry.k_global:
        k0 = round_up(ceil_div(k, max(1, grid.capacity // grid.threads)), entry.k_step)
        rank = -rank if k0 < k else 20_000 + rank
    elif rank <= 10_000 and grid.threads > grid.capacity:
        rank = 20_000 - rank
    score = float(rank + 40_000 * (entry.acc_type != entry.a_type))
    if entry.k_global and query.matmul.deterministic:
        score = math.inf
    return ScoredSplit(score, entry.k_global, entry.k_stream, k0, wg_k)


def _best_global(entry: CatalogueEntry, query: Query, grid: Grid) -> ScoredSplit:
    def share(fill: int) -> tuple[int, int]:
        groups = max(1, fill * grid.capacity // grid.threads - entry.k_pad_wg)
        groups = 1 if query.matmul.deterministic else groups
        k0 = round_up(ceil_div(query.k, groups * entry.wg_k), entry.k_step)
        return k0, grid.threads * ceil_div(query.k, k0 * entry.wg_k)

    (k0, threads), (finer_k0, more_threads) = share(1), share(2)
    best = _timed(entry, query, grid, threads, global_k0=k0)
    if finer_k0 != k0:  # oneDNN scores the finer split-K as if there were none
        best = _better(best, _timed(entry, query, grid, more_threads))
    if query.beta != 1:  # a first launch clears or scales dst
        clearing = _timed(entry, query._replace(k=0), grid, grid.threads)
        best = best._replace(score=best.score + clearing.score)
    return best


def _best_stream(entry: CatalogueEntry, query: Query, grid: Grid) -> ScoredSplit:
    threads, capacity, deterministic = grid.threads, grid.capacity, query.matmul.deterministic
    best = _timed(entry, query, grid, threads)
    if best.wg_k > 1:
        best = _better(best, _timed(entry, query, grid, threads, alone=True))
    is_even = threads % capacity == 0
    if query.matmul.batch_dims or is_even or (deterministic and threads <= capacity):
        return best
    streamed = _timed(entry, query, grid, threads, stream=True)
    if not streamed.score < best.score:
        return best
    if threads * query.k / capacity > 32 or deterministic:
        return streamed
    shares = max(1, capacity // threads - entry.k_pad_wg) * streamed.wg_k
    k0 = round_up(ceil_div(query.k, shares), entry.k_step)
    return streamed._replace(is_global=True, is_stream=False, k0=k0)


def _better(first: ScoredSplit, second: ScoredSplit) -> ScoredSplit:
    return second if second.score < first.score else first


def _timed(
    entry: CatalogueEntry,
    query: Query,
    grid: Grid,
    threads: int,
    global_k0: int = 0,
    stream: bool = False,
    alone: bool = False,
) -> ScoredSplit:
    """Model E's score of one split-K. `alone` stops the threads of a work-group from sharing k."""
    k, k0, atomic = query.k, global_k0, stream or global_k0 > 0
    if entry.fixed_wg_k:
        wg_k = entry.wg_k
    elif global_k0:
        wg_k = ceil_div(k, k0)
    elif stream:
        wg_k = _power_above(ceil_div(grid.waves_resident, grid.groups_m * grid.groups_n))
    elif entry.k_stream:
        wg_k = 1 if alone else 1 << max((grid.capacity // threads).bit_length() - 1, 0)
    elif entry.shrink_wg_k:
        wanted = math.ceil(grid.capacity * entry.wg_k * entry.fill_16ths / 16 / threads)
        wg_k = _power_above(wanted % 256)
    else:
        wg_k = entry.wg_k
    wg_k = min(wg_k, entry.wg_k)

    size_k, fixed, per_wave = k0 or k, entry.C0, entry.C1
    if entry.k_local:
        fixed += wg_k * entry.Ck0
        per_wave += wg_k * entry.Ck1
        if not atomic:
            size_k = k0 = max(round_up(-(-k // wg_k), entry.k_step), 2 * entry.k_step)
    finishes = query.converts or bool(query.matmul.epilogue)
    only_stores = not query.beta or (query.beta == 1 and entry.auto_atomic and not finishes)
    per_output = entry.Mc if only_stores else entry.Mcu
    if atomic:
        finishes = finishes and entry.fused_post
        if finishes and entry.fused_beta:
            fixed += entry.Cb1
        elif finishes:
            per_output += entry.Mcu
        if entry.fused_beta and (finishes or query.beta != 1):
            fixed += entry.Cb0

    wave, resident = grid.wave, grid.waves_resident
    if entry.k_stream:
        threads, wave, resident = threads * wg_k, wave * wg_k, resident // wg_k
    stores = per_output * query.m * query.n * query.matmul.batch * _line_factor(entry, query)
    work = _work(entry, query, grid, threads, size_k, wave, resident, stream)
    score = fixed + -(-threads // wave) * per_wave + stores + work
    return ScoredSplit(score, global_k0 > 0, stream, k0, wg_k)


def _line_factor(entry: CatalogueEntry, query: Query) -> float:
    """How many more cache lines a tile's stores touch because dst's rows are not aligned."""
    phases = 64 // math.gcd(query.m * query.dst_bytes, 64)
    if entry.c_interleave or phases == 1:
        return 1.0
    lines = ceil_div(entry.unroll_m * query.dst_bytes, 64)
    return float(np.float32((lines + (phases - 1) / phases) / lines))


def _work(
    entry: CatalogueEntry,
    query: Query,
    grid: Grid,
    threads: int,
    size_k: int,
    wave: int,
    resident: int,
    stream: bool,
) -> float:
    """The larger of the cost of reading A and B and that of multiplying."""
    full = threads - threads % grid.capacity
    last_waves = -(-(threads - full) // wave)
    weight = 0.0 if stream else 1.0 if threads < grid.capacity else entry.Em
    tail_rate = max(entry.Ef, entry.Ep0 + entry.Ep1 * resident / max(last_waves, 1))
    in_waves = entry.Ef * full + tail_rate * last_waves * wave
    cycles = (1 - weight) * (entry.Ef * threads) + weight * in_waves
    throttling = max(1, min(entry.Fp, entry.Fr0 + query.m * query.n * query.k * entry.Fr1))
    cycles = cycles * (entry.unroll_m * entry.unroll_n) * size_k / entry.wg_expand * throttling
    return max((entry.Ma * query.m + entry.Mb * query.n) * query.k * query.matmul.batch, cycles)


def _power_above(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()
