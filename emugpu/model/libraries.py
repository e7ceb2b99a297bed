"""The kernels of cuBLAS and of oneDNN 3.13, whose instructions were not counted."""

from __future__ import annotations

import math

from emugpu.devices.architecture import CUBLAS, ONEDNN_2
from emugpu.devices.strategy import stage_depth
from emugpu.model.kernel import Kernel, Stage
from emugpu.model.roofline import multiply_adds_per_eu
from emugpu.planning.cublas.splits import is_aligned
from emugpu.planning.cublas.tiles import SPLITS_UNSEEN, filling_parts
from emugpu.planning.onednn3.catalogue import catalogue
from emugpu.plans.launches import ceil_div
from emugpu.plans.limits import family_of, staged_bytes
from emugpu.plans.plan import Plan

_WIDENING_INSTRUCTIONS = 1.5  # to unpack and scale a lane's pair of narrow weights
_UNALIGNED_SLOWDOWN = 4  # assumed, of cuBLAS's kernels that load one element at a time
_CUBLAS_LOOKAHEAD = {"f16": 4, "bf16": 4, "fp8": 4, "int8": 3, "tf32": 3, "f32": 2}
_CUBLAS_STARTUP_CYCLES = {"fp8": 600, "int8": 700, "tf32": 3800, "f32": 5900}  # fitted on an H100


def is_library_kernel(plan: Plan) -> bool:
    return plan.target.library != ONEDNN_2 and plan.strategy.kind == "tiled"


def library_kernel(plan: Plan) -> Kernel:
    strategy, arch, dot = plan.strategy, plan.target.architecture, plan.arithmetic.dot
    depth, family = stage_depth(strategy), family_of(dot)
    math_cycles = strategy.unroll_m * strategy.unroll_n * depth / multiply_adds_per_eu(plan)
    widens = plan.gemm.a_type.bits < 8 * staged_bytes(dot)
    others = widens * _WIDENING_INSTRUCTIONS * strategy.unroll_m * depth / (2 * arch.subgroup_size)
    if plan.target.library == CUBLAS:
        return _of_cublas(plan, math_cycles, others)

    loaded = strategy.unroll_m * plan.gemm.a_type.bits + strategy.unroll_n * plan.gemm.b_type.bits
    stage = Stage(math_cycles, others, loaded * depth / 8 / arch.slm_bytes_per_cycle)
    registers = 256 if strategy.catalogue_id is None else catalogue()[strategy.catalogue_id].grf
    return Kernel(
        family,
        depth,
        stage,
        stage,
        register_bytes=registers * 4 * arch.subgroup_size,
        lookahead=2,
        run=4,
        packs=plan.impl == "systolic",
        parts=_parts(plan),
        sharers=plan.selection.wg_k if plan.selection and strategy.split_k is None else 1,
        streams=strategy.split == "stream",
        joins=plan.selection is not None and plan.selection.route == "other",
        least_cycles=_scored_cycles(plan),
    )


def _of_cublas(plan: Plan, math_cycles: float, others: float) -> Kernel:
    strategy, arch, gemm = plan.strategy, plan.target.architecture, plan.gemm
    family, parts = family_of(plan.arithmetic.dot), _parts(plan)
    if family in SPLITS_UNSEEN and plan.strategy.split_k is None:
        along_m = ceil_div(gemm.m, strategy.unroll_m * strategy.wg_m)
        groups = along_m * ceil_div(gemm.n, strategy.unroll_n * strategy.wg_n) * gemm.batch
        parts = int(filling_parts(max(1, groups), gemm.k, plan.target))
    if family in ("f16", "bf16") and not is_aligned(plan.problem):
        math_cycles *= _UNALIGNED_SLOWDOWN
    stage = Stage(math_cycles, others, 0)
    return Kernel(
        family,
        stage_depth(strategy),
        stage,
        stage,
        register_bytes=arch.register_bytes,
        slm_bytes=arch.slm_bytes_per_subslice - arch.reserved_slm_bytes,
        lookahead=_CUBLAS_LOOKAHEAD[family],
        run=4,
        parts=parts,
        joins=parts > 1,
        startup_cycles=_CUBLAS_STARTUP_CYCLES.get(family, 0) * (gemm.n > 1 or family == "fp8"),
    )


def _scored_cycles(plan: Plan) -> float:
    """oneDNN's score was fitted to each kernel, so it knows of slow ones that look fast here."""
    selection = plan.selection
    if selection is None or selection.microseconds is None or plan.target.arch != plan.device.arch:
        return 0
    return selection.score / plan.target.eu_count


def _parts(plan: Plan) -> int:
    """The work-groups that share the k of one tile."""
    k = plan.gemm.k
    return math.prod(
        level.parts or ceil_div(k, level.chunk or k) or 1
        for level in plan.arithmetic.reduction.levels
        if level.among == "groups" and k
    )
