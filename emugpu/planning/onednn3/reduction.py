"""A gemmstone kernel's order of summation: among work-groups, threads and accumulators."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from emugpu.planning.onednn3.arithmetic import in_k_blocks, partial_sum_scales
from emugpu.planning.onednn3.choice import Choice
from emugpu.planning.onednn3.epilogue import epilogue_scales
from emugpu.planning.onednn3.stream_k import StreamK, split_points
from emugpu.planning.onednn3.work_groups import tile_position
from emugpu.plans.arithmetic import Step
from emugpu.plans.launches import round_up
from emugpu.plans.reduction import Level, Reduction, Region
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem

Levels = tuple[Level, ...]

_EIGHT_ACCUMULATORS = (Level(parts=2, chunk=1),) * 3
"""((c0 + c4) + (c2 + c6)) + ((c1 + c5) + (c3 + c7)), where accumulator l takes k = l, l + 8 ..."""


class Atomics(NamedTuple):
    """How work-groups add their partial sums atomically, and the epilogue steps that remain.

    They add onto the old dst times `beta`, or onto zero if that is 0.
    """

    type: DType
    beta: float
    scales: tuple[str, ...]
    steps: list[Step]


def rounds_parts(choice: Choice) -> bool:
    """Whether what work-groups add to an s32 dst may have fractions, which the kernel drops."""
    matmul = choice.query.matmul
    is_scaled = matmul.src.has_grouped_scale or matmul.weights.has_grouped_scale
    is_scaled |= choice.entry.k_global and (matmul.has_binary or matmul.beta not in (0, 1))
    return matmul.dst == DType.S32 and (is_scaled or not matmul.is_integer)


def reduction_of(
    problem: Problem, choice: Choice, stream: StreamK | None, steps: list[Step]
) -> tuple[Reduction, list[Step]]:
    """The reduction, and those of the epilogue's `steps` that it does not already include."""
    k, inner = problem.src.shape[-1], _in_work_group(problem, choice, stream)
    if choice.split == "global":
        atomics = _atomics(problem, choice, steps)
        chunk = choice.estimate.k0 * choice.estimate.wg_k
        level = _atomic_level(atomics, choice, tuple(range(chunk, k, chunk)), first_is_stored=False)
        if level.beta == 1:
            level = replace(level, cuts=None, chunk=chunk)
        return Reduction(k, (level, *inner)), atomics.steps
    if stream is not None and stream.tiles:
        return _streamed(problem, choice, stream, _atomics(problem, choice, steps), inner)
    matmul = choice.query.matmul
    in_blocks = choice.query.gpu.hw == "xe_lp" and choice.split == "none"
    if in_blocks and k > choice.entry.block_k and matmul.dst in (DType.F32, DType.F16):
        in_f16 = choice.accumulator == DType.F16 and "eltwise" not in matmul.epilogue
        in_f16 = in_f16 and not (matmul.dst == DType.F32 and matmul.epilogue)
        return in_k_blocks(problem, matmul, choice.entry.block_k, inner, steps, in_f16)
    whole = _whole_tile(choice)
    return Reduction(k, (*whole, *inner)), steps[len(whole) :]


def in_thread(problem: Problem, choice: Choice, aligned_to: int = 0) -> Levels:
    """How one thread sums its share of k, whose ranges start at multiples of `aligned_to`.

    Integers with an f32 accumulator are summed exactly for a period, and then scaled and added.
    """
    entry, query = choice.entry, choice.query
    accumulators = _EIGHT_ACCUMULATORS if entry.dot_length else ()
    if not choice.sums_integers or choice.accumulator != DType.F32:
        return accumulators
    scales = partial_sum_scales(problem, choice)[:: -1 if query.swapped else 1]
    chunk = choice.k_chunk(choice.estimate.k0) if entry.interleave else 0
    unroll = math.lcm(entry.k_unroll, query.matmul.group or 1, chunk or 1)
    groups = [each.group for each in (query.a, query.b) if each.has_grouped_scale]
    period = entry.k_op * entry.k_chain
    if entry.repacks_whole:
        period = math.gcd(*groups) or entry.k_repack or unroll
    period = math.gcd(period, chunk, *groups, aligned_to * bool(scales))
    step = math.gcd(period, entry.k_op)
    remainder = None if step == period else (unroll, step, round_up(entry.k_cooldown, unroll))
    level = Level(chunk=period, remainder=remainder, type=DType.F32, onto="zero")
    return (replace(level, scales=scales, fused=bool(scales)), *accumulators)


def _in_work_group(problem: Problem, choice: Choice, stream: StreamK | None) -> Levels:
    threads, k0 = choice.estimate.wg_k, choice.estimate.k0 if stream is None else stream.k0
    runs = choice.k_align if stream is not None else k0
    if threads == 1:
        return in_thread(problem, choice, runs if choice.split != "local" else 0)
    if choice.entry.interleave:
        level = Level(parts=threads, chunk=choice.k_chunk(k0), among="threads")
    elif stream is not None:
        level = Level(parts=threads, multiple=choice.k_align, among="threads")
    else:
        level = Level(parts=threads, chunk=k0, among="threads")
    return (level, *in_thread(problem, choice, runs))


def _whole_tile(choice: Choice) -> Levels:
    """An s32 or f16 accumulator adds the old dst in its own type, if no other step needs f32."""
    matmul, sums = choice.query.matmul, choice.accumulator
    if matmul.epilogue != ("sum",) or matmul.beta != 1:
        return ()
    in_s32 = sums == DType.S32 and not matmul.dst.is_float  # for an f16 dst, a hazard
    in_f16 = sums == DType.F16 and matmul.dst != DType.F32
    return (Level(parts=1, onto="dst", type=sums),) * (in_s32 or in_f16)


def _atomics(problem: Problem, choice: Choice, steps: list[Step]) -> Atomics:
    matmul = choice.query.matmul
    if rounds_parts(choice) or choice.uses_scratch:  # the first is a hazard
        return Atomics(choice.accumulator, 0.0, (), steps)
    scales = (
        epilogue_scales(problem) if "scale" in matmul.epilogue and choice.entry.k_global else ()
    )
    return Atomics(matmul.dst, matmul.beta, scales, steps[len(scales) + bool(matmul.beta) :])


def _atomic_level(
    atomics: Atomics, choice: Choice, cuts: tuple[int, ...], first_is_stored: bool
) -> Level:
    """The level of atomic additions. Their order cannot matter for integers, or for two floats."""
    scales_dst = atomics.beta not in (0, 1)
    if scales_dst and not first_is_stored:  # a work-group with no products scales dst first
        cuts, first_is_stored = (0, *cuts), True
    varies = atomics.type != DType.S32 and len(cuts) + (atomics.beta == 1) > 1
    is_narrow = atomics.type.bits == 16 and atomics.type != choice.accumulator
    return Level(
        cuts=cuts,
        scales=atomics.scales,
        stored_as=atomics.type if is_narrow else None,
        type=atomics.type,
        onto="dst" if atomics.beta else "nothing" if first_is_stored else "zero",
        beta=atomics.beta or 1.0,
        among="groups",
        race="none" if not varies else "after_first" if first_is_stored else "all",
    )


def _streamed(
    problem: Problem, choice: Choice, stream: StreamK, atomics: Atomics, inner: Levels
) -> tuple[Reduction, list[Step]]:
    k = problem.src.shape[-1]
    whole: Levels = ()
    if atomics.beta:
        added = Level(parts=1, onto="dst", beta=atomics.beta, type=DType.F32)
        whole = _whole_tile(choice) or (added,)
    # All tiles have the same epilogue, so split and whole ones must end in the same type.
    ends = whole[0].type if whole else choice.accumulator
    common = ends if ends == atomics.type else DType.F32
    common = DType.S32 if atomics.type == DType.S32 and not atomics.steps else common
    convert = (Level(parts=1, type=common),)

    regions: list[Region] = []
    known: dict[tuple[tuple[int, ...], bool], Levels] = {}
    for tile in range(stream.tiles):
        cuts, stored = found = split_points(stream, tile, k, choice.k_align)
        if cuts and found not in known:
            level = _atomic_level(atomics, choice, cuts, stored and choice.stores_first)
            known[found] = (*convert * (atomics.type != common), level, *inner)
        if cuts:
            regions += (Region(*box, known[found]) for box in _boxes(problem, choice, stream, tile))
    levels = (*convert * (ends != common), *whole, *inner)
    return Reduction(k, levels, tuple(regions)), atomics.steps


def _boxes(
    problem: Problem, choice: Choice, stream: StreamK, tile: int
) -> Iterator[tuple[range, range, range]]:
    """The batch entries, rows and columns of dst that a tile which stream-K splits covers."""
    entry, query = choice.entry, choice.query
    along_m, along_n = tile_position(choice, stream.groups, stream.whole + tile)
    wide, high = entry.group_tile
    columns = range(query.m)[along_m * wide : (along_m + 1) * wide]
    rows = range(query.n)[along_n * high : (along_n + 1) * high]
    if query.swapped:
        rows, columns = columns, rows
    if not rows or not columns:
        return
    height, at = problem.dst.shape[-2], rows.start  # a folded batch is one tall matrix
    while at < rows.stop:
        batch, first = divmod(at, height)
        entries = max(1, (rows.stop - at) // height) if first == 0 else 1
        count = min(height - first, rows.stop - at)
        yield range(batch, batch + entries), range(first, first + count), columns
        at += entries * count
