"""oneDNN's three cost models, which score a kernel and choose its split of k.

The order of the floating-point operations is oneDNN's own, so that scores agree to the last bit.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from emugpu.planning.onednn3.catalogue import Row
from emugpu.planning.onednn3.query import Query
from emugpu.plans.launches import ceil_div, round_up


class Estimate(NamedTuple):
    """A score, lower being better, and the split that earns it.

    Models E and S score in cycles summed over all EUs. Model W's score is only a rank.
    """

    score: float
    is_global: bool = False  # work-groups share k, and add their sums atomically
    is_stream: bool = False  # stream-k: only the last tiles are cut
    k0: int = 0  # the terms of one thread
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


def grid_of(row: Row, query: Query) -> Grid:
    gpu = query.gpu
    tiles_m, tiles_n = -(-query.m // row.unroll_m), -(-query.n // row.unroll_n)
    groups_m, groups_n = -(-tiles_m // row.wg_m), -(-tiles_n // row.wg_n)
    wg_m = row.wg_m if row.wg_fixed else min(row.wg_m, tiles_m)
    wg_n = row.wg_n if row.wg_fixed else min(row.wg_n, tiles_n)
    if row.c_interleave:
        groups_n = round_up(groups_n, 64 // query.dst_bytes)
    per_group = wg_m * wg_n * row.wg_expand * (1 if row.k_stream else row.wg_k)
    threads = groups_m * groups_n * per_group * query.matmul.batch
    capacity = gpu.eus * ((896 if gpu.hw == "xe_lp" else 1024) // row.grf)
    wave = per_group * max(gpu.eus // gpu.eus_per_core, 1)
    return Grid(groups_m, groups_n, wg_m, wg_n, threads, capacity, wave, -(-capacity // wave))


def estimate(row: Row, query: Query) -> Estimate:
    grid = grid_of(row, query)
    if row.model == "W":
        return _by_priority(row, query, grid)
    if row.model == "S":
        least, base, per_wave = (
            (row.Cm1, row.C01, row.C11) if query.beta else (row.Cm0, row.C00, row.C10)
        )
        overhead = max(least, base + ceil_div(grid.threads, grid.wave) * per_wave)
        work = _work(row, query, grid, grid.threads, query.k, grid.wave, grid.waves_resident, False)
        return Estimate(overhead + work, row.k_global, row.k_stream)
    if row.k_global:
        return _best_global(row, query, grid)
    if row.k_stream:
        return _best_stream(row, query, grid)
    return _timed(row, query, grid, grid.threads)


def _by_priority(row: Row, query: Query, grid: Grid) -> Estimate:
    k, rank, k0, wg_k = query.k, row.priority, 0, 1
    if row.k_local:
        k0 = round_up(ceil_div(k, row.wg_k), row.k_step)
        wg_k = row.wg_k if row.fixed_wg_k else min(row.wg_k, ceil_div(k, k0))
    if rank <= 10_000 and row.k_global:
        k0 = round_up(ceil_div(k, max(1, grid.capacity // grid.threads)), row.k_step)
        rank = -rank if k0 < k else 20_000 + rank
    elif rank <= 10_000 and grid.threads > grid.capacity:
        rank = 20_000 - rank
    score = float(rank + 40_000 * (row.acc_type != row.a_type))
    if row.k_global and query.matmul.deterministic:
        score = math.inf
    return Estimate(score, row.k_global, row.k_stream, k0, wg_k)


def _best_global(row: Row, query: Query, grid: Grid) -> Estimate:
    def share(fill: int) -> tuple[int, int]:
        groups = max(1, fill * grid.capacity // grid.threads - row.k_pad_wg)
        groups = 1 if query.matmul.deterministic else groups
        k0 = round_up(ceil_div(query.k, groups * row.wg_k), row.k_step)
        return k0, grid.threads * ceil_div(query.k, k0 * row.wg_k)

    (k0, threads), (finer_k0, more_threads) = share(1), share(2)
    best = _timed(row, query, grid, threads, global_k0=k0)
    if finer_k0 != k0:  # oneDNN scores the finer split as if it were none
        best = _better(best, _timed(row, query, grid, more_threads))
    if not query.beta:  # a first launch clears dst
        clearing = _timed(row, query._replace(k=0), grid, grid.threads)
        best = best._replace(score=best.score + clearing.score)
    return best


def _best_stream(row: Row, query: Query, grid: Grid) -> Estimate:
    threads, capacity, deterministic = grid.threads, grid.capacity, query.matmul.deterministic
    best = _timed(row, query, grid, threads)
    if best.wg_k > 1:
        best = _better(best, _timed(row, query, grid, threads, alone=True))
    if query.matmul.batch > 1 or threads % capacity == 0 or (deterministic and threads <= capacity):
        return best
    streamed = _timed(row, query, grid, threads, stream=True)
    if not streamed.score < best.score:
        return best
    if threads * query.k / capacity > 32 or deterministic:
        return streamed
    shares = max(1, capacity // threads - row.k_pad_wg) * streamed.wg_k
    k0 = round_up(ceil_div(query.k, shares), row.k_step)
    return streamed._replace(is_global=True, is_stream=False, k0=k0)


def _better(first: Estimate, second: Estimate) -> Estimate:
    return second if second.score < first.score else first


def _timed(
    row: Row,
    query: Query,
    grid: Grid,
    threads: int,
    global_k0: int = 0,
    stream: bool = False,
    alone: bool = False,
) -> Estimate:
    """Model E's score of one split. `alone` keeps a work-group from sharing k."""
    k, k0, atomic = query.k, global_k0, stream or global_k0 > 0
    if row.fixed_wg_k:
        wg_k = row.wg_k
    elif global_k0:
        wg_k = ceil_div(k, k0)
    elif stream:
        wg_k = _power_above(ceil_div(grid.waves_resident, grid.groups_m * grid.groups_n))
    elif row.k_stream:
        wg_k = 1 if alone else 1 << max((grid.capacity // threads).bit_length() - 1, 0)
    elif row.shrink_wg_k:
        wanted = math.ceil(grid.capacity * row.wg_k * row.fill_16ths / 16 / threads)
        wg_k = _power_above(wanted % 256)
    else:
        wg_k = row.wg_k
    wg_k = min(wg_k, row.wg_k)

    terms, fixed, per_wave = k0 or k, row.C0, row.C1
    if row.k_local:
        fixed += wg_k * row.Ck0
        per_wave += wg_k * row.Ck1
        if not atomic:
            terms = k0 = max(round_up(-(-k // wg_k), row.k_step), 2 * row.k_step)
    finishes = query.converts or bool(query.matmul.epilogue)
    per_output = row.Mc if not query.beta or (row.auto_atomic and not finishes) else row.Mcu
    if atomic:
        finishes = finishes and row.fused_post
        if finishes and row.fused_beta:
            fixed += row.Cb1
        elif finishes:
            per_output += row.Mcu
        if row.fused_beta and (finishes or not query.beta):
            fixed += row.Cb0

    wave, resident = grid.wave, grid.waves_resident
    if row.k_stream:
        threads, wave, resident = threads * wg_k, wave * wg_k, resident // wg_k
    stores = per_output * query.m * query.n * query.matmul.batch * _line_factor(row, query)
    work = _work(row, query, grid, threads, terms, wave, resident, stream)
    score = fixed + -(-threads // wave) * per_wave + stores + work
    return Estimate(score, global_k0 > 0, stream, k0, wg_k)


def _line_factor(row: Row, query: Query) -> float:
    """How many more cache lines a tile's stores touch because dst's rows are not aligned."""
    phases = 64 // math.gcd(query.m * query.dst_bytes, 64)
    if row.c_interleave or phases == 1:
        return 1.0
    lines = ceil_div(row.unroll_m * query.dst_bytes, 64)
    return float(np.float32((lines + (phases - 1) / phases) / lines))


def _work(
    row: Row,
    query: Query,
    grid: Grid,
    threads: int,
    terms: int,
    wave: int,
    resident: int,
    stream: bool,
) -> float:
    """The larger of the cost of reading A and B and that of multiplying."""
    full = threads - threads % grid.capacity
    last_waves = -(-(threads - full) // wave)
    weight = 0.0 if stream else 1.0 if threads < grid.capacity else row.Em
    tail_rate = max(row.Ef, row.Ep0 + row.Ep1 * resident / max(last_waves, 1))
    in_waves = row.Ef * full + tail_rate * last_waves * wave
    cycles = (1 - weight) * (row.Ef * threads) + weight * in_waves
    throttling = max(1, min(row.Fp, row.Fr0 + query.m * query.n * query.k * row.Fr1))
    cycles = cycles * (row.unroll_m * row.unroll_n) * terms / row.wg_expand * throttling
    return max((row.Ma * query.m + row.Mb * query.n) * query.k * query.matmul.batch, cycles)


def _power_above(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()
