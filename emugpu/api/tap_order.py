"""Running a convolution whose kernel takes k in another order than (ic, kd, kh, kw).

Back ends read the image in any `TapOrder`, but they need a copy of the weights in that order.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from emugpu.api.observers import Runner
from emugpu.api.operands import Operand, is_resident
from emugpu.api.request import Arrays
from emugpu.backends.opencl.resident import downloaded
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc, view_desc
from emugpu.problem.window import TapOrder


def in_tap_order(problem: Problem, order: TapOrder) -> Problem:
    """The GEMM that a back end runs."""
    assert problem.window is not None
    src, weights, k = problem.src, problem.weights, order.length(problem.window.kernel)
    batch, columns = weights.shape[:-2], weights.shape[-1]
    return replace(
        problem,
        src=TensorDesc((*src.shape[:-1], k), src.type),
        weights=view_desc((*batch, k, columns), weights.type, (*[k * columns] * len(batch), 1, k)),
        window=replace(problem.window, tap_order=order),
    )


def with_weights_in_tap_order(runner: Runner, columns: np.ndarray) -> Runner:
    """Wrap that GEMM's runner. `columns` is the order's."""
    zeros = np.flatnonzero(columns < 0)

    def run(arrays: Arrays) -> Operand:
        weights = arrays["weights"]
        on_host = downloaded(weights) if is_resident(weights) else weights
        rows = np.take(on_host.swapaxes(-1, -2), columns, axis=-1)
        rows[..., zeros] = 0
        return runner(arrays | {"weights": rows.swapaxes(-1, -2)})

    return run
