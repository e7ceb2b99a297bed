"""Which row of the catalogue oneDNN takes, and how that kernel splits k."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from emugpu.planning.onednn3.catalogue import Row, catalogue, within
from emugpu.planning.onednn3.cost import Estimate, estimate
from emugpu.planning.onednn3.query import Query, bits
from emugpu.plans.launches import round_up

_OLDER = {"xe3": "xe2", "xe2": "xe_hpc"}
"""Whose rows a generation tries once its own have failed."""

_NEVER_BUILDS = 316
_BUILD_BF16_IN_F16 = (10, 11, 15)


class Candidate(NamedTuple):
    row: Row
    estimate: Estimate
    favoured: bool  # the catalogue puts it first at these sizes, whatever its score
    rejection: str | None = None


class Choice(NamedTuple):
    """The winner, with its final split, and every candidate of its rounds in ranked order."""

    query: Query
    row: Row
    estimate: Estimate
    ranking: tuple[Candidate, ...]

    @property
    def split(self) -> str:
        if self.estimate.is_stream:
            return "stream"
        if self.estimate.is_global:
            return "global"
        return "local" if self.row.k_local else "none"

    @property
    def k_align(self) -> int:
        return math.lcm(self.row.k_align, self.query.matmul.group or 1)

    def k_chunk(self, k0: int) -> int:
        """The terms that a thread takes at a time if threads interleave, else 0."""
        chunk, group = self.row.interleave, self.query.matmul.group
        return min(k0, math.lcm(chunk, group // self.row.wg_k) if group else chunk)


def choose(query: Query, only: Row | None = None) -> Choice | None:
    """oneDNN's choice, or None if no row can take the problem. `only` stands for the catalogue."""
    tried: list[Candidate] = []
    for ranked in _rounds(query) if only is None else [_rank([only], query)]:
        for place, candidate in enumerate(ranked):
            split = _final_split(candidate, query)
            rejection = _rejection(candidate.row, split, query)
            if rejection is None:
                return Choice(query, candidate.row, split, (*tried, *ranked[place:]))
            tried.append(candidate._replace(rejection=rejection))
    return None


def matches(query: Query) -> Iterator[Row]:
    """Every row that suits the problem, in this generation and those that it borrows from."""
    return (candidate.row for ranked in _rounds(query) for candidate in ranked)


def _rounds(query: Query) -> Iterator[list[Candidate]]:
    hw: str | None = query.gpu.hw
    even_m = query.matmul.zero_point_bits == 4
    while hw is not None:
        kind = (query.a_names, query.b_names, query.layout, query.accumulator, query.tags)
        yield _rank(
            [
                row
                for row in _rows_of_kind(hw, *kind)
                if query.align_a % row.align_a == 0
                and query.align_b % row.align_b == 0
                and (row.sizes is None or within(row.sizes, query.m, query.n, query.k))
                and not (even_m and row.unroll_m % 2)
            ],
            query,
        )
        hw = _OLDER.get(hw)


@lru_cache(maxsize=1024)
def _rows_of_kind(
    hw: str,
    a_names: frozenset[str],
    b_names: frozenset[str],
    layout: str,
    accumulator: str | None,
    tags: frozenset[str],
) -> tuple[Row, ...]:
    return tuple(
        row
        for row in catalogue()
        if row.hw == hw
        and row.layout == layout
        and row.a_type in a_names
        and row.b_type in b_names
        and (accumulator in (None, row.acc_type) or (accumulator, row.acc_type) == ("s32", "f32"))
        and row.needs <= tags
        and row.forbids.isdisjoint(tags)
    )


def _rank(rows: list[Row], query: Query) -> list[Candidate]:
    sizes = query.m, query.n, query.k
    candidates = [
        Candidate(
            row,
            estimate(row, query),
            row.favoured_sizes is not None and within(row.favoured_sizes, *sizes),
        )
        for row in rows
    ]
    fallbacks_last = any(row.align_b > 4 for row in rows)
    return sorted(
        candidates,
        key=lambda each: (
            fallbacks_last and each.row.fallback,
            -math.inf if each.favoured else each.estimate.score,
        ),
    )


def _final_split(candidate: Candidate, query: Query) -> Estimate:
    row, group = candidate.row, query.matmul.group
    score, is_global, is_stream, k0, wg_k = candidate.estimate
    if group and row.k_local:
        k0 = round_up(k0, group)
    is_global = is_global and query.k > k0 * wg_k
    return Estimate(score, is_global, is_stream, k0, row.wg_k if row.interleave else wg_k)


def accumulator_of(row: Row, query: Query) -> str:
    return query.accumulator or row.acc_type


def _rejection(row: Row, split: Estimate, query: Query) -> str | None:
    """Why oneDNN passes over a row that matches, or None if it takes it."""
    matmul = query.matmul
    epilogue, accumulator = matmul.epilogue, accumulator_of(row, query)
    if row.interleave and matmul.group % row.wg_k:
        return f"its {row.wg_k} threads cannot share a group of {matmul.group} terms"
    if split.is_global and row.k_global:
        if matmul.dst not in ("f32", "s32"):
            return f"it would add atomically to a dst of {matmul.dst}"
        if {"bias", "eltwise", "binary"} & set(epilogue):
            return "its atomic sums leave no place for a bias or a post-op"
    if accumulator == "f16" and matmul.has_binary:
        return "its f16 accumulator takes no bias, scale or binary post-op"
    if matmul.deterministic and accumulator != "s32":
        onto_dst = epilogue[:1] == ("sum",) and bits(matmul.dst) == 32
        if split.is_global or (split.is_stream and (onto_dst or not row.fused_beta)):
            return "its atomic sums are not deterministic"
    builds_bf16 = row.id in _BUILD_BF16_IN_F16 and "eltwise" not in epilogue
    has_bf16 = "bf16" in (matmul.src, matmul.weights)
    if row.id == _NEVER_BUILDS or (has_bf16 and row.acc_type == "f16" and not builds_bf16):
        return "oneDNN's generator fails to build it"
    return None
