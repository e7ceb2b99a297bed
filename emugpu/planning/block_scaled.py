"""Products whose scales the matrix unit applies itself: MXFP8, MXFP4 and NVFP4 on Blackwell."""

from __future__ import annotations

from emugpu.devices.units import BLOCK_SCALED_UNITS
from emugpu.planning.scaling import INPUT_SCALES
from emugpu.plans.arithmetic import Arithmetic, Staging
from emugpu.plans.dot import Dot
from emugpu.plans.reduction import Reduction
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem


def block_scaled_arithmetic(
    problem: Problem, unit: str, start: str | None = None
) -> Arithmetic | None:
    """The unit's block-scaled instruction along all of k, or None if none suits the problem."""
    scales = [getattr(problem.attrs, name) for name in INPUT_SCALES]
    if None in scales or scales[0].desc.type != scales[1].desc.type:
        return None
    formats, scale_type = (str(problem.src.type), str(problem.weights.type)), scales[0].desc.type
    for each in BLOCK_SCALED_UNITS.get(unit, ()):
        in_blocks = all(
            problem.attrs.group_along_k(name) % each.block == 0 for name in INPUT_SCALES
        )
        if in_blocks and scale_type in each.scales and set(formats) <= set(each.factors):
            dot = Dot(
                "matrix",
                DType.F32,
                formats,
                each.adder,
                scales=scale_type,
                exact_run=each.exact_run,
            )
            src, weights = (Staging(scale=name) for name in INPUT_SCALES)
            return Arithmetic(dot, Reduction(problem.src.shape[-1]), (), start, src, weights)
    return None
