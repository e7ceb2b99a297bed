"""The bytes that a launch asks of the cache, and how many of them come from memory.

The problem is taken to run again and again, as a layer or a benchmark does: data that fits in
the cache is found there.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from emugpu.devices.strategy import TILED_ORDERS
from emugpu.model.placement import Placement
from emugpu.planning.geometry import along_m_and_n, group_grid
from emugpu.planning.launches import Launch
from emugpu.planning.plan import Plan
from emugpu.problem.tensor import TensorDesc

# Shares of the cache: up to the first all is kept, and from the second on nothing is.
_ALL_KEPT, _NONE_KEPT = 0.4, 1.0


class Traffic(NamedTuple):
    factor_bytes: float
    missed_factor_bytes: float
    output_bytes: float  # C, and what the epilogue reads
    missed_output_bytes: float


def stored_bytes(desc: TensorDesc) -> int:
    sizes = (size for size, stride in zip(desc.shape, desc.strides, strict=True) if stride)
    return math.prod(sizes) * desc.type.itemsize


def miss_share(plan: Plan, working_set: float) -> float:
    filled = working_set / (plan.target.cache_kb * 1024)
    return min(1.0, max(0.0, (filled - _ALL_KEPT) / (_NONE_KEPT - _ALL_KEPT)))


def traffic_of(plan: Plan, launch: Launch, placement: Placement) -> Traffic:
    gemm, operands = plan.gemm, plan.problem.operands()
    stored = {name: stored_bytes(desc) for name, desc in operands.items()}
    cold = miss_share(plan, sum(stored.values()))
    batch = gemm.batch
    a = launch.size_m * launch.size_k * gemm.a_type.itemsize
    b = launch.size_n * launch.size_k * gemm.b_type.itemsize
    # The threads of a group find each other's loads in the subslice's own cache.
    if plan.strategy.loop_order in TILED_ORDERS:
        along_0, along_1, _ = group_grid(launch)
    else:
        along_0, along_1 = 1, max(1, placement.groups // batch)
    inner, outer = along_m_and_n(plan.strategy, a, b)
    asked = batch * (inner * along_1 + outer * along_0)

    # The groups in flight cover a band of C. Each band reads the inner factor anew.
    in_flight = placement.subslices * placement.resident
    band = min(along_1, max(1.0, in_flight / along_0))
    lost = miss_share(plan, inner + outer * band / along_1)
    fetched = batch * inner * (along_1 / band - 1) * lost
    for size, name in ((a, "weights"), (b, "src")):
        copies = math.prod(operands[name].shape[:-2])
        fetched += size * (copies * cold + (batch - copies) * miss_share(plan, a + b))

    steps = plan.arithmetic.steps_of_block(launch.start_k == 0, launch.last_k_block)
    names = ["dst", plan.arithmetic.start, *(step.operand for step in steps)]
    share = launch.size_m * launch.size_n / (gemm.m * gemm.n)
    output = share * sum(stored.get(name or "", 0) for name in names)
    return Traffic(asked, min(asked, fetched), output, output * cold)
