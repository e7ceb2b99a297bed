"""The two sentences that open a printed plan: what runs, and how sure its bits are."""

from __future__ import annotations

import math

from emugpu.planning.libraries import library_of
from emugpu.plans.plan import Plan
from emugpu.reports.vendor_terms import is_nvidia

_CERTAINTY = {
    "measured": "are measured: they match the real GPU's",
    "predicted": "are predicted: the arithmetic is measured, but the choice of kernel is a guess",
    "published": "follow measurements that others published; emugpu has not checked them",
    "modelled": "are modelled from the library's code, not measured on this GPU",
    "assumed": "are assumed, and the real GPU's may differ",
}


def kernel_sentence(plan: Plan) -> str:
    """Which kernel the library runs, and how that kernel sums."""
    where = f"On {plan.device.name}" + " with the given strategy" * (plan.requested is not None)
    dot = plan.arithmetic.dot
    unit = " on tensor cores" if is_nvidia(plan.device) else " on the matrix unit"
    kernel = _kernel(plan) + unit * (dot.kind == "matrix")
    return f"{where}, {kernel}: {_accumulator(plan)}, {_split_k(plan)}."


def certainty_sentence(plan: Plan) -> str:
    """What the plan's evidence level means."""
    varies = " On the real GPU they vary from run to run." * plan.varies
    return f"The result's bits {_CERTAINTY[plan.evidence.level]}.{varies}"


def _kernel(plan: Plan) -> str:
    library = library_of(plan.device).title
    if plan.impl == "probed":
        return "the library runs the kernel that `emugpu probe` measured"
    if "." in plan.impl:  # such as aten.int4mm, which bypasses the library
        return f"PyTorch runs the {plan.impl} kernel"
    if plan.library_kernel is not None:
        runs = "runs" if plan.evidence.level == "measured" else "is likely to run"
        return f"{'cuDNN' if plan.impl == 'cudnn' else library} {runs} {plan.library_kernel}"
    if plan.impl == plan.device.library:
        return f"{library} runs a GEMM kernel"
    if plan.impl.startswith("ref_"):
        cause = f"{library} has no fast kernel for this, so " * bool(plan.obstacles)
        if plan.strategy.kind == "tiled":
            return f"{cause}the arithmetic of the reference kernel {plan.impl} runs on faster tiles"
        return f"{cause}the slow reference kernel {plan.impl} runs"
    if plan.strategy.catalogue_id is not None:
        return f"{library} runs {plan.impl} kernel {plan.strategy.catalogue_id}"
    return f"{library} runs its {plan.impl} kernel"


def _accumulator(plan: Plan) -> str:
    dot, levels = plan.arithmetic.dot, plan.arithmetic.reduction.levels
    text = f"{dot.accumulator} accumulator"
    if dot.adder is None or dot.adder.result_bits >= dot.accumulator.limits.nmant:
        return text
    text += f" with only {dot.adder.result_bits} fraction bits"
    if levels and levels[-1].parts is None and levels[-1].chunk:
        text += f" (promoted to full precision every {levels[-1].chunk} products)"
    return text


def _split_k(plan: Plan) -> str:
    reduction, k = plan.arithmetic.reduction, plan.gemm.k
    shared = [level for level in reduction.levels if level.among != "thread"]
    partitions = math.prod(level.count_parts(min(k, reduction.block_k)) for level in shared)
    partial_sums = math.prod(level.parts or 1 for level in reduction.levels)
    if reduction.exceptions:
        text = "stream-K (some tiles are split unevenly along k)"
    elif partitions > 1:
        text = f"split-K into {partitions} partitions"
    elif partial_sums > 1:
        text = f"k divided among {partial_sums} partial sums"
    else:
        text = "no split-K"
    return text + f", k in blocks of {reduction.block_k}" * (reduction.block_k < k)
