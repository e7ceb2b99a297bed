"""Running one case on data that exposes a kernel's bugs, and counting the wrong elements."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

from emugpu.accuracy.float64 import Evaluation
from emugpu.accuracy.tolerance import precision_of
from emugpu.api.host import output_names
from emugpu.api.plans import Plan
from emugpu.formats.benchdnn.lowering import Lowered
from emugpu.problem.problem import label
from emugpu.tools.benchdnn.arguments import as_arguments, has_sum, laid_out, require_room
from emugpu.tools.benchdnn.blocked import reordered_input, reordered_output
from emugpu.tools.benchdnn.comparison import Mismatches, compare, compare_dynamic_scales
from emugpu.tools.benchdnn.data import checking_data

_MARGIN = 64  # elements before and after each tensor, which nothing may write
_MOSTLY_ZERO = 0.9
_FEWEST_TO_MISTRUST = 10
_TRIES, _LARGEST_TO_RETRY = 8, 2**22
# BLAS workers spin after a call, and would take the cores from the next small case.
_SMALLEST_FOR_BLAS_THREADS = 2**30


class Findings(NamedTuple):
    mismatches: Mismatches
    mistrusted: bool  # so much of the result is zero that a match proves little


def check(plan: Plan, lowered: Lowered, seed: int) -> Findings:
    """Run a case and count its wrong elements. A small case is rerun if its result is mostly 0."""
    problem = lowered.problem
    require_room(problem)
    rng = np.random.default_rng(seed)
    size = math.prod(problem.dst.shape)
    work = size * problem.src.shape[-1]
    for _ in range(_TRIES if work <= _LARGEST_TO_RETRY else 1):
        mismatches = Mismatches()
        with _blas().limit(limits=1 if work < _SMALLEST_FOR_BLAS_THREADS else None):
            result = _run_and_compare(plan, lowered, rng, mismatches)
        mostly_zero = size - np.count_nonzero(result.astype(np.float32)) > _MOSTLY_ZERO * size
        if mismatches.count or not mostly_zero:
            break
    return Findings(mismatches, bool(mostly_zero) and size >= _FEWEST_TO_MISTRUST)


@cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _run_and_compare(
    plan: Plan, lowered: Lowered, rng: np.random.Generator, mismatches: Mismatches
) -> np.ndarray:
    problem, descs = lowered.problem, lowered.problem.operands()
    precision = precision_of(plan)
    values, slack = checking_data(lowered, precision, rng)
    guarded = {name: laid_out(x, values.pop(name, None), _MARGIN) for name, x in descs.items()}
    arrays = {name: each.array for name, each in guarded.items()}
    intended = arrays | ({"dst": arrays["dst"].copy()} if has_sum(problem) else {})
    is_dynamic = problem.attrs.dynamic_scale is not None
    outputs = [name for name in output_names(is_dynamic) if name in descs]
    for name, tag in lowered.blocked.items():
        plain = reordered_input(arrays[name], descs[name], tag)
        guarded[name] = laid_out(descs[name], plain, _MARGIN)
        arrays[name] = guarded[name].array

    src, weights, keywords = as_arguments(problem, arrays)
    plan.run(src, weights, **keywords)

    results = {name: arrays[name] for name in outputs}
    for name in outputs:
        stray = len(guarded[name].stray_writes())
        mismatches.add(stray, [f"{stray} elements outside {label(name)} were written"])
        if name in lowered.blocked:
            results[name], dirty = reordered_output(
                results[name], descs[name], lowered.blocked[name]
            )
            mismatches.add(dirty, [f"{dirty} elements of {label(name)}'s padding are not zero"])
    written = {name: results[name] for name in outputs if name != "dst"}
    evaluation = Evaluation(problem, intended | written, plan.arithmetic.saturates)
    compare(results["dst"], evaluation, precision, slack, mismatches)
    if is_dynamic and results["dst"].size:
        compare_dynamic_scales(results["dst_scale"], evaluation, precision, slack, mismatches)
    if (dropout := problem.attrs.dropout) is not None and dropout.mask is not None:
        masks = ((results["mask"][b], evaluation.kept(b, dropout)) for b in evaluation.blocks())
        wrong = sum(np.count_nonzero(got != expected) for got, expected in masks)
        mismatches.add(wrong, [f"{wrong} elements of dropout's mask are wrong"])
    return results["dst"]
