"""The few kinds of launch that a plan repeats."""

from __future__ import annotations

from itertools import product

from emugpu.errors import InvalidProblem
from emugpu.planning.launches import Launch, TiledLaunches
from emugpu.planning.plan import Plan


def launch_kinds(plan: Plan) -> list[tuple[Launch, int]]:
    """A launch of each kind, and how many there are. Only first and last blocks are special."""
    if plan.problem.has_runtime_dims:
        raise InvalidProblem("the plan has run-time dims; plan with the real sizes to predict")
    launches = plan.launches
    if not isinstance(launches, TiledLaunches):
        return [(launch, 1) for launch in launches]
    along_k, along_m, along_n = launches.counts
    if not along_k * along_m * along_n * plan.gemm.batch:
        return []
    blocks_k = [(0, 1), (1, along_k - 2), (along_k - 1, min(1, along_k - 1))]
    blocks_m = [(0, along_m - 1), (along_m - 1, 1)]
    blocks_n = [(0, along_n - 1), (along_n - 1, 1)]
    return [
        (launches.at(h, i, j), count_k * count_m * count_n)
        for (h, count_k), (i, count_m), (j, count_n) in product(blocks_k, blocks_m, blocks_n)
        if min(count_k, count_m, count_n) > 0
    ]
