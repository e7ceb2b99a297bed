"""cuBLAS's kernels in the time model, as fitted to timings of an H100."""

from __future__ import annotations

from emugpu.model.profile import KernelProfile, LoopIteration
from emugpu.planning.cublas import time_correction
from emugpu.planning.cublas.shapes import is_aligned
from emugpu.planning.cublas.tiles import FILLED_BY_SPLIT_K, filling_parts
from emugpu.planning.time_model import TimeModel
from emugpu.plans.launches import ceil_div
from emugpu.plans.plan import Plan

_UNALIGNED_SLOWDOWN = 4  # assumed, for the kernels that load one element at a time
_LOOKAHEAD = {"f16": 4, "bf16": 4, "fp8": 4, "int8": 3, "tf32": 3, "f32": 2}
_STARTUP_CYCLES = {"fp8": 600, "int8": 700, "tf32": 3800, "f32": 5900}


class CublasTimeModel(TimeModel):
    fitted_on = "an H100"

    def profile(self, plan: Plan) -> KernelProfile:
        strategy, arch, gemm = plan.strategy, plan.target.architecture, plan.gemm
        usual = super().profile(plan)
        family, parts, math_cycles = usual.family, usual.split_k_groups, usual.whole.math_cycles
        if family in FILLED_BY_SPLIT_K and not (plan.requested and plan.requested.split_k):
            along_m = ceil_div(gemm.m, strategy.unroll_m * strategy.wg_m)
            groups = along_m * ceil_div(gemm.n, strategy.unroll_n * strategy.wg_n) * gemm.batch
            parts = int(filling_parts(max(1, groups), gemm.k, plan.target))
        if family in ("f16", "bf16") and not is_aligned(plan.problem):
            math_cycles *= _UNALIGNED_SLOWDOWN
        iteration = LoopIteration(math_cycles, usual.whole.other_instructions, 0)
        return usual._replace(
            whole=iteration,
            edge=iteration,
            register_bytes=arch.register_bytes,
            slm_bytes=arch.slm_bytes_per_subslice - arch.reserved_slm_bytes,
            lookahead=_LOOKAHEAD[family],
            split_k_groups=parts,
            has_second_pass=parts > 1,
            startup_cycles=_STARTUP_CYCLES.get(family, 0) * (gemm.n > 1 or family == "fp8"),
        )

    def correction(self, plan: Plan, profile: KernelProfile, cold_share: float) -> float:
        return time_correction.correction(plan, profile.split_k_groups, cold_share)

    def traits(self, plan: Plan) -> dict[str, bool]:
        return {"unaligned": not is_aligned(plan.problem)} | super().traits(plan)
