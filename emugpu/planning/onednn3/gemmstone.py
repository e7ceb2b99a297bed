"""The planner for oneDNN 3.13's generated GEMM kernels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy, tiles_of
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.planning.generic_tiles import WHOLE
from emugpu.planning.intel_evidence import NOT_ON_INTEL, dpas_notes
from emugpu.planning.onednn3 import arithmetic as parts
from emugpu.planning.onednn3.catalogue import CatalogueEntry, catalogue
from emugpu.planning.onednn3.choice import Candidate, Choice, accumulator_of, choose, matches
from emugpu.planning.onednn3.describe import beyond_scope, gpu_of, matmul_of
from emugpu.planning.onednn3.fallback import stores
from emugpu.planning.onednn3.hazards import find_hazards
from emugpu.planning.onednn3.query import Matmul, query_of
from emugpu.planning.onednn3.reduction import in_thread, reduction_of
from emugpu.planning.onednn3.stream_k import StreamK, stream_k_of
from emugpu.planning.overrides import Overrides
from emugpu.planning.scaling import zero_point_obstacles
from emugpu.planning.tiling import with_launches, with_overrides, with_split_k
from emugpu.plans.arithmetic import Arithmetic, Step
from emugpu.plans.evidence import Evidence
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Reduction
from emugpu.plans.selection import RankedKernel, Selection
from emugpu.problem.dtypes import DType
from emugpu.problem.gemm_desc import folds_batch
from emugpu.problem.problem import Problem

_RANKED_KEPT = 5


class KernelChoice(NamedTuple):
    """oneDNN's choice. If `second_pass` gives a reason, the kernel sums without an epilogue."""

    choice: Choice | None
    second_pass: Obstacle | None


def obstacles(problem: Problem, device: Device) -> Iterator[Obstacle]:
    if problem.has_runtime_dims:
        yield Obstacle("dims or strides are run-time", "plan with the real sizes")
    elif 0 in problem.dst.shape or problem.src.shape[-1] == 0:
        yield Obstacle("the problem is empty, and no kernel is launched", "use sizes of 1 or more")
    elif any(problem.attrs.group_along_k(name) % 16 for name in parts.partial_sum_scales(problem)):
        yield Obstacle("a scale changes along k within 16 elements", "use groups of 16, 32 ...")
    elif found := list(zero_point_obstacles(problem)):
        yield from found
    elif _choose_kernel(problem, device).choice is None:
        yield Obstacle(
            f"no kernel of the catalogue takes {problem.src.type} x {problem.weights.type} "
            f"in this layout and accumulation mode on {device.arch}",
            "give src and the weights one type, or use 16-bit src with 4- or 8-bit weights",
        )


def plan(problem: Problem, device: Device, overrides: Overrides) -> Plan:
    choice, second_pass = _choose_kernel(problem, device)
    assert choice is not None
    why = _why(choice)
    if overrides.catalogue_id not in (None, choice.entry.id):
        choice = _forced_choice(choice, overrides.catalogue_id or 0)
        why = "the strategy names this kernel of the catalogue"
    keeps_split = overrides.split_k is None
    stream = stream_k_of(choice) if keeps_split and choice.split == "stream" else None
    arithmetic = _arithmetic(problem, device, choice, stream, keeps_split)
    own = Plan(
        problem,
        device,
        device,
        "gemmstone",
        arithmetic,
        _strategy(choice, device),
        (),
        why if second_pass is None else f"{why}; a second pass applies the epilogue",
        hazards=tuple(find_hazards(problem, choice, arithmetic)),
        obstacles=() if second_pass is None else (("gemmstone with its steps", (second_pass,)),),
        evidence=_evidence(problem, device, arithmetic, stream, second_pass),
        selection=_selection(problem, device, choice, stream, second_pass),
    )
    if overrides.tiles is not None and tiles_of(overrides.tiles) != tiles_of(own.strategy):
        return with_overrides(own, overrides)
    return with_split_k(with_launches(own), overrides.split_k)


def suitable_ids(plan: Plan) -> list[int]:
    """The ids of the catalogue's kernels that could run the problem of a gemmstone plan."""
    if plan.selection is None:
        return []
    usual = _choose_kernel(plan.problem, plan.device).choice
    assert usual is not None
    return [entry.id for entry in matches(usual.query) if choose(usual.query, only=entry)]


@lru_cache(maxsize=8)  # `obstacles` and `plan` both ask
def _choose_kernel(problem: Problem, device: Device) -> KernelChoice:
    matmul = matmul_of(problem)
    if beyond := list(beyond_scope(problem)):
        reason = f"its choice of kernel is not modelled for {' and '.join(beyond)}"
    elif stores(problem) and (choice := _choose(matmul, device)) is not None:
        return KernelChoice(choice, None)
    else:
        reason = "no kernel takes this result's type, bias, scales and post-ops"
    exact = matmul.is_integer and matmul.accumulate not in ("f32", "relaxed")
    sums = "s32" if exact and not parts.partial_sum_scales(problem) else "f32"
    bare = matmul._replace(dst=sums, epilogue=(), bias_type=None)
    return KernelChoice(_choose(bare, device), Obstacle(reason, "apply the epilogue afterwards"))


def _choose(matmul: Matmul, device: Device) -> Choice | None:
    if device.arch == "xe_lp":
        integer_weights = not DType(matmul.weights).is_float
        if matmul.has_binary or matmul.group or (integer_weights and matmul.dst != "s32"):
            return None
    return choose(query_of(matmul, gpu_of(device)))


def _forced_choice(usual: Choice, wanted: int) -> Choice:
    if wanted >= len(catalogue()):
        raise InvalidProblem(f"catalogue_id is {wanted}; expected 0 to {len(catalogue()) - 1}")
    suitable = list(matches(usual.query))
    entry = catalogue()[wanted]
    if entry not in suitable or (choice := choose(usual.query, only=entry)) is None:
        ids = ", ".join(str(each.id) for each in suitable if choose(usual.query, only=each))
        raise Unsupported(f"kernel {wanted} of the catalogue cannot run this; use one of {ids}")
    return choice


def _arithmetic(
    problem: Problem, device: Device, choice: Choice, stream: StreamK | None, keeps_split: bool
) -> Arithmetic:
    entry, accumulator = choice.entry, accumulator_of(choice.entry, choice.query)
    format_ = parts.input_format(problem, entry, accumulator)
    dot = parts.dot_of(device, format_, entry.systolic, accumulator)
    if dot is None:
        raise Unsupported(
            f"the matrix unit {device.unit} has no {format_}; use {device.arch}'s own"
        )
    steps = parts.epilogue_steps(problem)
    if keeps_split:
        reduction, steps = reduction_of(problem, choice, stream, steps)
    else:
        reduction = Reduction(problem.src.shape[-1], in_thread(problem, choice))
    is_s32 = reduction.sum_type(dot.accumulator) == DType.S32
    exact = is_s32 and not steps and problem.dst.type == DType.S32
    if reduction.races:
        reduction = replace(reduction, race_seed=problem.attrs.race_seed)
    return Arithmetic(
        dot,
        reduction,
        (*[Step("from_s32")] * (is_s32 and not exact), *steps),
        src=parts.staging_of(problem, "src", format_),
        weights=parts.staging_of(problem, "weights", format_),
        stores_bits=exact,
    )


def _strategy(choice: Choice, device: Device) -> Strategy:
    entry = choice.entry
    sides = [(entry.unroll_m, entry.wg_m), (entry.unroll_n, entry.wg_n)]
    (unroll_m, wg_m), (unroll_n, wg_n) = reversed(sides) if choice.query.swapped else sides
    return Strategy(
        unroll_m=unroll_m,
        unroll_n=unroll_n,
        unroll_k=entry.k_step,
        subgroup_size=device.architecture.subgroup_size,
        wg_m=wg_m,
        wg_n=wg_n,
        block_m=WHOLE,
        block_n=WHOLE,
        loop_order="nmk" if entry.walk.startswith("n") != choice.query.swapped else "mnk",
        fixed_wg=entry.wg_fixed,
        catalogue_id=entry.id,
        split=choice.split,
    )


def _why(choice: Choice) -> str:
    place = next(at for at, each in enumerate(choice.ranking) if each.entry is choice.entry)
    if len(choice.ranking) == 1:
        return "it is the only kernel of the catalogue that suits the problem"
    among = f"the {len(choice.ranking)} kernels that suit the problem"
    if choice.ranking[place].favoured:
        return f"at these sizes the catalogue prefers it to the rest of {among}"
    best = "the highest priority" if choice.entry.model == "W" else "the best score"
    return f"it has {best} of {among}" + f", apart from {place} that were rejected" * (place > 0)


def _microseconds(entry: CatalogueEntry, score: float, device: Device) -> float | None:
    return None if entry.model == "W" else score / (device.eu_count * device.clock_mhz)


def _selection(
    problem: Problem,
    device: Device,
    choice: Choice,
    stream: StreamK | None,
    second_pass: Obstacle | None,
) -> Selection:
    def rival(each: Candidate) -> RankedKernel:
        entry, score = each.entry, each.estimate.score
        verdict = "chosen" if entry is choice.entry else "a worse score"
        if entry is not choice.entry and score <= choice.estimate.score:
            verdict = (
                "a fallback" if entry.fallback else "the chosen one is preferred, or listed first"
            )
        tile = f"{entry.unroll_m}x{entry.unroll_n}x{entry.k_step}"
        tile += f"-{entry.wg_m}x{entry.wg_n}x{entry.wg_k}"
        return RankedKernel(
            entry.id, tile, score, _microseconds(entry, score, device), each.rejection or verdict
        )

    rejected = sum(each.rejection is not None for each in choice.ranking)
    k0 = stream.k0 if stream else choice.estimate.k0 * (choice.split != "none")
    return Selection(
        "gemmstone" if second_pass is None else "other",
        choice.query.swapped,
        folds_batch(problem),
        k0,
        choice.estimate.wg_k,
        choice.k_chunk(k0) if choice.entry.interleave else 0,
        stream.tiles if stream else 0,
        stream.slabs if stream else 0,
        choice.estimate.score,
        _microseconds(choice.entry, choice.estimate.score, device),
        len(choice.ranking),
        tuple(map(rival, choice.ranking[: rejected + _RANKED_KEPT])),
    )


def _evidence(
    problem: Problem,
    device: Device,
    arithmetic: Arithmetic,
    stream: StreamK | None,
    second_pass: Obstacle | None,
) -> Evidence:
    read = "the choice of kernel is checked against oneDNN's code; the arithmetic is read from it"
    evidence = Evidence("modelled", (read, *dpas_notes(arithmetic, device), NOT_ON_INTEL))
    if second_pass is not None:
        note = f"a kernel sums and a second pass applies the epilogue, since {second_pass.reason}"
        evidence = evidence.weakened("assumed", note)
    if problem.window is not None:
        evidence = evidence.weakened("assumed", "oneDNN has other kernels for convolutions")
    if arithmetic.reduction.exceptions and stream is not None and not stream.walk_is_known:
        note = "stream-K visits the tiles along a curve, so it may split other tiles than these"
        evidence = evidence.weakened("assumed", note)
    if arithmetic.reduction.races:
        note = "atomic sums make the real kernel's bits vary from run to run; see race_seed"
        evidence = evidence.weakened(evidence.level, note)
    return evidence
