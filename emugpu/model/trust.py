"""Which launches a calibration speaks for."""

from __future__ import annotations

from dataclasses import replace

from emugpu.backends.opencl.choice import is_one_plain_chain
from emugpu.devices.architecture import CUBLAS
from emugpu.devices.constants import Calibration
from emugpu.devices.strategy import Strategy, tiles_of
from emugpu.model.libraries import is_library_kernel
from emugpu.planning.cublas.splits import is_aligned
from emugpu.planning.dispatch import replan
from emugpu.planning.retarget import legal_strategies
from emugpu.plans.limits import family_of
from emugpu.plans.plan import Plan


def calibration_for(plan: Plan) -> Calibration | None:
    """The target's calibration, if launches like this plan's were among those timed."""
    calibration = plan.target.calibration
    return calibration if calibration and launch_kind(plan) in calibration.kinds else None


def launch_kind(plan: Plan) -> str:
    """The factors' types, and whatever else gives a launch a speed of its own."""
    types = ("int8" if each.is_8bit else str(each) for each in (plan.gemm.b_type, plan.gemm.a_type))
    name = " x ".join(dict.fromkeys(types))
    if name == "f32" and plan.arithmetic.dot.kind == "matrix":
        name = f"f32 as {family_of(plan.arithmetic.dot)}"
    of_library, tiled = is_library_kernel(plan), plan.strategy.kind == "tiled"
    marks = {
        "reference": not tiled,
        "convolution": plan.problem.window is not None,
        "unaligned": plan.target.library == CUBLAS and not is_aligned(plan.problem),
        "scaled in groups": of_library and any(x.scales for x in plan.arithmetic.reduction.levels),
        "not one chain": tiled and not of_library and not is_one_plain_chain(plan),
        "edited": tiled and not _has_stock_tiles(plan),
    }
    return ", ".join([name, *(mark for mark, applies in marks.items() if applies)])


def _has_stock_tiles(plan: Plan) -> bool:
    if not is_library_kernel(plan):
        return _loop(plan.strategy) in map(_loop, legal_strategies(plan, plan.target))
    if plan.target.library != plan.device.library:
        return False
    if not plan.forced:
        return True
    stock = replan(replace(plan, requested=None), plan.problem)
    return _loop(plan.strategy) == _loop(stock.strategy)


def _loop(strategy: Strategy) -> Strategy:
    """Without the sizes of blocks, which change the number of launches and not their kind."""
    return replace(tiles_of(strategy), block_m=1, block_n=1)
