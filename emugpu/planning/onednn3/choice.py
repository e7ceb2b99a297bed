"""Which kernel of the catalogue oneDNN takes, and that kernel's split-K."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from emugpu.planning.onednn3.catalogue import CatalogueEntry, catalogue, within
from emugpu.planning.onednn3.cost import ScoredSplit, estimate
from emugpu.planning.onednn3.query import Input, Query
from emugpu.plans.launches import round_up
from emugpu.problem.dtypes import DType

_OLDER = {"xe3": "xe2", "xe2": "xe_hpc"}
"""The generation whose kernels are tried next, if none of a generation's own will do."""

_NEVER_BUILD = (259, 316, 777, 778)
"""The catalogue entries that the generator always refuses."""
_BUILD_BF16_IN_F16 = (10, 11, 15)


class Candidate(NamedTuple):
    entry: CatalogueEntry
    estimate: ScoredSplit
    favoured: bool  # the catalogue puts it first at these sizes, whatever its score
    rejection: str | None = None


class Choice(NamedTuple):
    """The chosen kernel with its final split-K, and all the candidates in ranked order."""

    query: Query
    entry: CatalogueEntry
    estimate: ScoredSplit
    ranking: tuple[Candidate, ...]

    @property
    def split(self) -> str:
        if self.estimate.is_stream:
            return "stream"
        if self.estimate.is_global:
            return "global"
        return "local" if self.entry.k_local else "none"

    @property
    def accumulator(self) -> DType:
        return DType(self.query.accumulator or self.entry.acc_type)

    @property
    def sums_integers(self) -> bool:
        """Whether the products are integers. Widened to f16, they still are for an s32 sum."""
        is_widened = self.entry.a_type == "int8>f16" and self.accumulator != DType.S32
        return self.query.matmul.is_integer and not is_widened

    @property
    def uses_scratch(self) -> bool:
        """Whether work-groups that share a tile add their sums in a buffer, and not in dst."""
        matmul, sums = self.query.matmul, self.accumulator
        is_finished = matmul.has_dst_zero_point or set(matmul.epilogue) > {"sum"}
        scales_dst = matmul.beta not in (0, 1) and (is_finished or sums == DType.S32)
        differs = sums.bits != matmul.dst.bits
        return self.entry.k_stream and (differs or scales_dst or "sum" in matmul.epilogue[1:])

    @property
    def stores_first(self) -> bool:
        """Whether one of the work-groups that share a tile stores, before the others add."""
        return self.entry.fused_beta and (self.query.matmul.beta != 1 or self.uses_scratch)

    @property
    def k_align(self) -> int:
        return math.lcm(self.entry.k_align, self.query.matmul.group or 1)

    def k_chunk(self, k0: int) -> int:
        """How many k elements a thread takes at a time if threads interleave, and otherwise 0."""
        chunk, group = self.entry.interleave, self.query.matmul.group
        return min(k0, math.lcm(chunk, group // self.entry.wg_k) if group else chunk)


def choose(query: Query, only: CatalogueEntry | None = None) -> Choice | None:
    """oneDNN's choice, or None if no kernel takes the problem. With `only`, it tries no other."""
    tried: list[Candidate] = []
    for ranked in _generations(query) if only is None else [_rank([only], query)]:
        for place, candidate in enumerate(ranked):
            choice = Choice(query, candidate.entry, _final_split(candidate, query), ())
            if (rejection := _rejection(choice)) is None:
                return choice._replace(ranking=(*tried, *ranked[place:]))
            tried.append(candidate._replace(rejection=rejection))
    return None


def matches(query: Query) -> Iterator[CatalogueEntry]:
    """Every kernel that suits the problem, for this GPU generation and the older ones it tries."""
    return (candidate.entry for ranked in _generations(query) for candidate in ranked)


def _generations(query: Query) -> Iterator[list[Candidate]]:
    """The ranked kernels of the GPU's own generation, and then those of each older one."""
    hw: str | None = query.gpu.hw
    while hw is not None:
        kind = (query.a_names, query.b_names, query.layout, query.accumulator, query.tags)
        yield _rank(
            [
                entry
                for entry in _entries_of_kind(hw, *kind)
                if query.align_a % entry.align_a == 0
                and query.align_b % entry.align_b == 0
                and (entry.sizes is None or within(entry.sizes, query.m, query.n, query.k))
                and _takes_zero_points(entry.unroll_m, query.a)
                and _takes_zero_points(entry.unroll_n, query.b)
            ],
            query,
        )
        hw = _OLDER.get(hw)


def _takes_zero_points(unroll: int, operand: Input) -> bool:
    """A thread must load whole bytes of 4-bit zero points."""
    return operand.zero_point_type is None or unroll * operand.zero_point_type.bits % 8 == 0


@lru_cache(maxsize=1024)
def _entries_of_kind(
    hw: str,
    a_names: frozenset[str],
    b_names: frozenset[str],
    layout: str,
    accumulator: str | None,
    tags: frozenset[str],
) -> tuple[CatalogueEntry, ...]:
    return tuple(
        entry
        for entry in catalogue()
        if entry.hw == hw
        and entry.layout == layout
        and entry.a_type in a_names
        and entry.b_type in b_names
        and (
            accumulator in (None, entry.acc_type) or (accumulator, entry.acc_type) == ("s32", "f32")
        )
        and entry.needs <= tags
        and entry.forbids.isdisjoint(tags)
    )


def _rank(entries: list[CatalogueEntry], query: Query) -> list[Candidate]:
    sizes = query.m, query.n, query.k
    candidates = [
        Candidate(
            entry,
            estimate(entry, query),
            entry.favoured_sizes is not None and within(entry.favoured_sizes, *sizes),
        )
        for entry in entries
    ]
    fallbacks_last = any(entry.align_b > 4 for entry in entries)
    # In a 16-bit mode, oneDNN asks for the kernels that widen int4 only if no other will do.
    widens_last = query.matmul.fpmath in ("f16", "bf16", "any") and "int4" in query.a_names
    return sorted(
        candidates,
        key=lambda each: (
            widens_last and each.entry.a_type == "int4>int8",
            fallbacks_last and each.entry.fallback,
            -math.inf if each.favoured else each.estimate.score,
        ),
    )


def _final_split(candidate: Candidate, query: Query) -> ScoredSplit:
    entry, group = candidate.entry, query.matmul.group
    score, is_global, is_stream, k0, wg_k = candidate.estimate
    if group and entry.k_local:
        k0 = round_up(k0, group)
    is_global = is_global and query.k > k0 * wg_k
    return ScoredSplit(score, is_global, is_stream, k0, entry.wg_k if entry.interleave else wg_k)


def _rejection(choice: Choice) -> str | None:
    """Why oneDNN passes over a kernel that matches, or None if it takes the kernel."""
    query, entry, split, _ = choice
    matmul, epilogue, accumulator = query.matmul, query.matmul.epilogue, choice.accumulator
    for each in (query.a, query.b):
        if entry.interleave and each.group % entry.wg_k:
            return f"its {entry.wg_k} threads cannot share a group of {each.group} elements"
        if each.has_grouped_scale and each.group % entry.k_op and each.type != DType.F4_E2M1:
            return f"one instruction sums more than a group of {each.group} elements"
    if split.is_global and entry.k_global:
        if matmul.dst not in ("f32", "s32"):
            return f"it would add atomically to a dst of {matmul.dst}"
        if {"bias", "eltwise", "binary"} & set(epilogue) or {"sum", "dst_scale"} <= set(epilogue):
            return "its atomic sums leave no place for a bias or a post-op"
    if accumulator == "f16" and matmul.needs_32_bits:
        return "its f16 accumulator takes no bias, scale or binary post-op, and a sum only first"
    races = split.is_global or (split.is_stream and not choice.stores_first)
    if matmul.deterministic and accumulator != "s32" and races:
        return "its atomic sums are not deterministic"
    builds_bf16 = entry.id in _BUILD_BF16_IN_F16 and "eltwise" not in epilogue
    has_bf16 = DType.BF16 in (query.a.type, query.b.type)
    if entry.id in _NEVER_BUILD or (has_bf16 and entry.acc_type == "f16" and not builds_bf16):
        return "oneDNN's generator fails to build it"
    return None
