"""A gemmstone kernel's order of summation: among work-groups, threads and accumulators."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from emugpu.planning.onednn3.arithmetic import epilogue_scales, partial_sum_scales
from emugpu.planning.onednn3.choice import Choice, accumulator_of
from emugpu.planning.onednn3.query import bits
from emugpu.planning.onednn3.stream_k import StreamK, split_points, tile_position
from emugpu.planning.scaling import scaled_level
from emugpu.plans.arithmetic import Step
from emugpu.plans.reduction import Level, Reduction, Region
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem

Levels = tuple[Level, ...]

_EIGHT_ACCUMULATORS = (Level(parts=2, chunk=1),) * 3
"""((c0 + c4) + (c2 + c6)) + ((c1 + c5) + (c3 + c7)), where accumulator l takes k = l, l + 8 ..."""


class Atomics(NamedTuple):
    """How work-groups add their partial sums atomically, and the epilogue steps that remain."""

    type: DType
    onto_dst: bool
    scales: tuple[str, ...]
    steps: list[Step]


def sum_type(problem: Problem, choice: Choice) -> DType:
    """The type of a thread's finished sum."""
    return (
        DType.F32
        if partial_sum_scales(problem)
        else DType(accumulator_of(choice.entry, choice.query))
    )


def has_fractional_parts(problem: Problem, choice: Choice) -> bool:
    """Whether the partial sum that a work-group adds to memory may have a fraction."""
    matmul = choice.query.matmul
    is_scaled = partial_sum_scales(problem) or (
        choice.entry.k_global and "scale" in matmul.epilogue
    )
    return not matmul.is_integer or bool(is_scaled)


def reduction_of(
    problem: Problem, choice: Choice, stream: StreamK | None, steps: list[Step]
) -> tuple[Reduction, list[Step]]:
    """The reduction, and those of the epilogue's `steps` that it does not already include."""
    k, inner = problem.src.shape[-1], _in_work_group(problem, choice, stream)
    if choice.split == "global":
        atomics = _atomics(problem, choice, steps)
        chunk = choice.estimate.k0 * choice.estimate.wg_k
        level = _atomic_level(
            atomics, sum_type(problem, choice), -(-k // chunk), first_is_stored=False
        )
        return Reduction(k, (replace(level, chunk=chunk), *inner)), atomics.steps
    if stream is not None and stream.tiles:
        return _streamed(problem, choice, stream, _atomics(problem, choice, steps), inner)
    whole, steps = _whole_tile(sum_type(problem, choice), problem.dst.type, steps)
    if choice.query.gpu.hw == "xe_lp" and choice.split == "none" and k > choice.entry.block_k:
        return _in_blocks(problem, choice, (*whole, *inner), steps)
    return Reduction(k, (*whole, *inner)), steps


def in_thread(problem: Problem, choice: Choice, aligned_to: int = 0) -> Levels:
    """How one thread sums its share of k, whose ranges start at multiples of `aligned_to`."""
    entry, sum_scales = choice.entry, partial_sum_scales(problem)
    accumulators = _EIGHT_ACCUMULATORS if entry.dot_length else ()
    integers = choice.query.matmul.is_integer
    if not sum_scales and not (integers and sum_type(problem, choice) == DType.F32):
        return accumulators
    if sum_scales and not any(problem.attrs.group_along_k(name) for name in sum_scales):
        return (scaled_level(problem, sum_scales), *accumulators)
    register_bytes = 32 if choice.query.gpu.hw in ("xe_lp", "xe_hpg") else 64
    by_group = sum_scales and (not integers or entry.unroll_m * 4 <= 2 * register_bytes)
    period = 0 if by_group else entry.k_op * entry.k_chain
    return (
        scaled_level(problem, sum_scales, math.gcd(period, aligned_to * bool(sum_scales))),
        *accumulators,
    )


def _in_work_group(problem: Problem, choice: Choice, stream: StreamK | None) -> Levels:
    threads, k0 = choice.estimate.wg_k, choice.estimate.k0 if stream is None else stream.k0
    runs = choice.k_align if stream is not None else k0
    if threads == 1:
        return in_thread(problem, choice, runs if choice.split != "local" else 0)
    if choice.entry.interleave:
        level = Level(parts=threads, chunk=choice.k_chunk(k0), among="threads")
        runs = math.gcd(runs, choice.k_chunk(k0))
    elif stream is not None:
        level = Level(parts=threads, multiple=choice.k_align, among="threads")
    else:
        level = Level(parts=threads, chunk=k0, among="threads")
    return (level, *in_thread(problem, choice, runs))


def _whole_tile(sums: DType, dst: DType, steps: list[Step]) -> tuple[Levels, list[Step]]:
    """An s32 or f16 accumulator adds the old dst in its own type, if no other step needs f32."""
    if not steps or steps[0] != Step("fused_sum", "dst", alpha=1.0):
        return (), steps
    alone = all(step.op == "round_f16" for step in steps[1:])  # on the way to fp8
    if alone and sums == DType.S32 and not dst.is_float:  # for an f16 dst, a hazard
        return (Level(parts=1, onto="dst", type=DType.S32),), steps[1:]
    if alone and sums == DType.F16 and dst != DType.F32:
        return (Level(parts=1, onto="dst", type=DType.F16),), steps[1:]
    return (), steps


def _in_blocks(
    problem: Problem, choice: Choice, levels: Levels, steps: list[Step]
) -> tuple[Reduction, list[Step]]:
    """Xe-LP takes a long k in several launches, if dst can hold the sums between them."""
    matmul, k, block = choice.query.matmul, problem.src.shape[-1], choice.entry.block_k
    sums = sum_type(problem, choice)
    if matmul.dst not in ("f32", "f16") or matmul.epilogue[:1] not in ((), ("sum",)):
        return Reduction(k, levels), steps
    if matmul.dst != problem.dst.type or (steps and not matmul.epilogue):
        # The epilogue is a second pass, so the launches accumulate in that pass's input.
        return Reduction(k, (Level(chunk=block), *levels)), steps
    in_f16 = sums == DType.F16 and "eltwise" not in matmul.epilogue
    in_f16 = in_f16 and not (matmul.dst == "f32" and matmul.epilogue)
    add = Step("fused_sum_f16" if in_f16 else "fused_sum", "dst", alpha=1.0)
    blocked = [add if matmul.epilogue else replace(add, blocks="later")]
    blocked += [replace(step, blocks="last") for step in steps[1:]]
    return Reduction(block, tuple(each for each in levels if each.onto != "dst")), blocked


def _atomics(problem: Problem, choice: Choice, steps: list[Step]) -> Atomics:
    epilogue, dst = choice.query.matmul.epilogue, DType(choice.query.matmul.dst)
    sums, beta = sum_type(problem, choice), "sum" in epilogue
    if dst == DType.S32 and has_fractional_parts(problem, choice):  # a hazard
        return Atomics(sums, False, (), steps)
    if choice.entry.k_global:
        scales = epilogue_scales(problem) if epilogue else ()
        return Atomics(dst, beta, scales, steps[len(scales) + beta :])
    if bits(dst) < sums.bits or (beta and epilogue[0] != "sum"):
        return Atomics(sums, False, (), steps)
    return Atomics(dst, beta, (), steps[beta:])


def _atomic_level(atomics: Atomics, sums: DType, parts: int, first_is_stored: bool) -> Level:
    """The level of atomic additions. Their order cannot matter for integers, or for two floats."""
    varies = atomics.type != DType.S32 and parts + atomics.onto_dst > 2
    return Level(
        scales=atomics.scales,
        stored_as=atomics.type if atomics.type.bits == 16 and atomics.type != sums else None,
        type=atomics.type,
        onto="dst" if atomics.onto_dst else "nothing" if first_is_stored else "zero",
        among="groups",
        race="none" if not varies else "after_first" if first_is_stored else "all",
    )


def _streamed(
    problem: Problem, choice: Choice, stream: StreamK, atomics: Atomics, inner: Levels
) -> tuple[Reduction, list[Step]]:
    k, sums = problem.src.shape[-1], sum_type(problem, choice)
    whole: Levels = ()
    if atomics.onto_dst:
        as_step = [Step("fused_sum", "dst", alpha=1.0), *atomics.steps]
        whole = _whole_tile(sums, problem.dst.type, as_step)[0]
        whole = whole or (Level(parts=1, onto="dst", type=DType.F32),)
    # All tiles have the same epilogue, so split and whole ones must end in the same type.
    ends = whole[0].type if whole else sums
    common = ends if ends == atomics.type else DType.F32
    common = DType.S32 if atomics.type == DType.S32 and not atomics.steps else common
    convert = (Level(parts=1, type=common),)

    regions: list[Region] = []
    known: dict[tuple[tuple[int, ...], bool], Levels] = {}
    may_store = choice.entry.fused_beta and not atomics.onto_dst
    for tile in range(stream.tiles):
        cuts, stored = found = split_points(stream, tile, k, choice.k_align)
        if cuts and found not in known:
            level = _atomic_level(atomics, sums, len(cuts) + 1, stored and may_store)
            known[found] = (*convert * (atomics.type != common), replace(level, cuts=cuts), *inner)
        if cuts:
            regions += (Region(*box, known[found]) for box in _boxes(problem, choice, stream, tile))
    levels = (*convert * (ends != common), *whole, *inner)
    return Reduction(k, levels, tuple(regions)), atomics.steps


def _boxes(
    problem: Problem, choice: Choice, stream: StreamK, tile: int
) -> Iterator[tuple[range, range, range]]:
    """The batch entries, rows and columns of dst that a tile which stream-K splits covers."""
    entry, query = choice.entry, choice.query
    along_m, along_n = tile_position(stream, tile)
    wide, high = entry.unroll_m * entry.wg_m, entry.unroll_n * entry.wg_n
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
