"""oneDNN 2.3's kernels in the time model.

The instructions in their machine code were counted. An edited strategy scales the counts of the
most similar kernel. On GPUs that oneDNN 2.3 has no kernels for, emugpu's OpenCL kernels are timed.
"""

from __future__ import annotations

from functools import lru_cache
from math import log2

from emugpu.devices.architecture import architectures
from emugpu.devices.catalogue import KernelKey, StockKernel, kernel_key, stock_kernels_for
from emugpu.devices.strategy import Strategy, panel_depth, slm_bytes, tiles_of, uses_slm
from emugpu.model.profile import KernelProfile, LoopIteration
from emugpu.planning.opencl.kernels import is_plain_sequential
from emugpu.planning.opencl.profiles import ELEMENT_BYTES, math_cycles, opencl_profile
from emugpu.planning.time_model import TimeModel
from emugpu.plans.launches import ceil_div
from emugpu.plans.plan import Plan


class NocopyTimeModel(TimeModel):
    def profile(self, plan: Plan) -> KernelProfile:
        gemm, strategy = plan.gemm, tiles_of(plan.strategy)
        key = kernel_key(plan.target.arch, gemm, plan.arithmetic.accumulator)
        aligned = gemm.lda * gemm.a_type.bits % 32 == gemm.ldb * gemm.b_type.bits % 32 == 0
        return _counted_profile(key, strategy, aligned) or opencl_profile(plan, key, strategy)

    def reference_profile(self, plan: Plan) -> KernelProfile:
        return super().reference_profile(plan)._replace(swizzles_tiles=False)

    def folds_batch(self, plan: Plan) -> bool:
        return False

    def traits(self, plan: Plan) -> dict[str, bool]:
        # Device files store this name, in `calibration.kinds`.
        return {"not one chain": plan.strategy.kind == "tiled" and not is_plain_sequential(plan)}


@lru_cache(maxsize=4096)
def _counted_profile(key: KernelKey, strategy: Strategy, aligned: bool) -> KernelProfile | None:
    """None if no kernel was counted. `aligned` says that all rows start on multiples of 4 bytes."""
    stock_kernels = [each for each in stock_kernels_for(key) if each.facts.get("loop_total")]
    if not stock_kernels:
        return None
    entry: StockKernel = min(stock_kernels, key=lambda each: _distance(each.strategy, strategy))
    arch, family, facts, stock = (
        architectures()[key.arch],
        key.family,
        entry.facts,
        entry.strategy,
    )
    depth = facts["loop_k"]
    counted = sum(facts[f"loop_{name}"] for name in ("mad", "dp4a", "int_mul", "int_add"))
    # Multiplies grow with the tile's area, in whole instructions. The rest grow with its sides.
    rows, stock_rows = (ceil_div(x.unroll_m, stock.subgroup_size) for x in (strategy, stock))
    multiplies = counted * rows * strategy.unroll_n / (stock_rows * stock.unroll_n)
    sides = (strategy.unroll_m + strategy.unroll_n) / (stock.unroll_m + stock.unroll_n)
    # A multiply on a narrow tile leaves lanes empty, but still takes its cycle.
    math = max(math_cycles(arch, family, strategy, depth), multiplies)
    in_slm = strategy.slm_a * strategy.unroll_m + strategy.slm_b * strategy.unroll_n
    moved = facts["loop_global_reply_bytes"] * _loaded(strategy) / _loaded(stock)
    moved += in_slm * depth * ELEMENT_BYTES[family]

    def iteration(loop: str) -> LoopIteration:
        others = facts[f"{loop}_total"] * depth / facts[f"{loop}_k"] - counted
        return LoopIteration(math, max(0, others) * sides, moved / arch.slm_bytes_per_cycle)

    if aligned or not facts["unaligned_loop_total"]:
        whole, edge = iteration("loop"), iteration("edge_loop")
    else:
        whole = edge = iteration("unaligned_loop")
    slower = (math + iteration("ktail").other_instructions) / (math + whole.other_instructions)
    return KernelProfile(
        family,
        depth,
        whole,
        edge,
        register_bytes=arch.register_bytes,
        slm_bytes=slm_bytes(strategy, ELEMENT_BYTES[family]),
        tail_step=max(1, slower) / depth,
        barriers=2 * uses_slm(strategy),
        lookahead=1,
        run=4 if facts["c_access"] == "block" else 1,
        swizzles_tiles=False,
    )


def _distance(stock: Strategy, strategy: Strategy) -> tuple[float, ...]:
    """How much two strategies' main loops differ. The tile counts most, then the work-group."""

    def apart(*names: str) -> float:
        ratios = (getattr(stock, name) / getattr(strategy, name) for name in names)
        return sum(abs(log2(ratio)) for ratio in ratios)

    slm_differences = (stock.slm_a != strategy.slm_a) + (stock.slm_b != strategy.slm_b)
    return (
        apart("unroll_m", "unroll_n") + slm_differences / 2,
        apart("wg_m", "wg_n", "subgroup_size"),
        abs(panel_depth(stock) - panel_depth(strategy)),
    )


def _loaded(strategy: Strategy) -> float:
    """The elements that a thread loads from global memory for one k index."""
    of_a = strategy.unroll_m / (strategy.wg_n if strategy.slm_a else 1)
    return of_a + strategy.unroll_n / (strategy.wg_m if strategy.slm_b else 1)
