"""How well the bits of oneDNN 3.13's implementations are known."""

from __future__ import annotations

import math
from collections.abc import Iterator

from emugpu.devices.device import Device
from emugpu.planning.intel_evidence import NOT_ON_INTEL, dpas_notes
from emugpu.planning.onednn3.choice import Choice
from emugpu.planning.onednn3.hazards import reads_beyond_k
from emugpu.planning.onednn3.layout import merged
from emugpu.planning.onednn3.route import Route
from emugpu.plans.arithmetic import TRANSCENDENTAL, Arithmetic
from emugpu.plans.evidence import Evidence
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import Select
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import varying_dims

BEYOND_THE_REFERENCE = Evidence(
    "assumed", ("what oneDNN does with this problem is not modelled", NOT_ON_INTEL)
)
_FRAGILE = (147, 359, 630)
"""The catalogue entries that were seen not to build with some grouped zero points."""


def evidence_of(
    problem: Problem, device: Device, arithmetic: Arithmetic, route: Route | None = None
) -> Evidence:
    """That of a generated kernel's `route`, or else of the reference kernel."""
    how = "the kernel and its arithmetic are tested against oneDNN's machine code, on a virtual GPU"
    if device.arch == "xe_lp":
        how = (
            "the choice of kernel is checked against oneDNN's code; its arithmetic is read from it"
        )
    if route is not None and not route.is_real:
        note = f"a kernel sums and a second pass applies the epilogue, since {route.second_pass}"
        evidence = Evidence("assumed", (note, *dpas_notes(arithmetic, device), NOT_ON_INTEL))
    else:
        evidence = Evidence("modelled", (how, *dpas_notes(arithmetic, device), NOT_ON_INTEL))
        for doubt in _doubts(problem, device, arithmetic, route):
            evidence = evidence.weakened("assumed", doubt)
    if problem.window is not None:
        evidence = evidence.weakened("assumed", "oneDNN has other kernels for convolutions")
    if any(x.op != x.function and x.function in TRANSCENDENTAL for x in arithmetic.steps):
        note = "the GPU's exp, log and reciprocal instructions are assumed to round correctly"
        evidence = evidence.weakened(evidence.level, note)
    if arithmetic.reduction.races:
        note = "atomic sums make the real kernel's bits vary from run to run; see race_seed"
        evidence = evidence.weakened(evidence.level, note)
    return evidence


def _doubts(
    problem: Problem, device: Device, arithmetic: Arithmetic, route: Route | None
) -> Iterator[str]:
    if functions := arithmetic.approximated:
        yield f"how Intel's compiler builds {', '.join(functions)} for this kernel is not modelled"
    if device.arch == "xe_lp" and (route is None or route.second_pass):
        yield "what Intel's compiler makes of this kernel's OpenCL C was not checked on Xe-LP"
    scale, rows = problem.attrs.src_scale, (problem.dst.ndim - 2,)
    if route is None and scale and varying_dims(scale.desc) == rows:
        yield "oneDNN refuses this problem, since its reference kernel takes no scale for each row"
    if any(isinstance(op, Select) for op in problem.attrs.post_ops):
        yield "oneDNN refuses a select on a GPU"
    point = problem.attrs.dst_zero_point
    if route is not None and route.second_pass and point and varying_dims(point.desc):
        yield "the real second pass reads only the first of dst's zero points"
    if route is not None and route.choice is not None and route.matmul is not None:
        yield from _gemmstone_doubts(route.choice, arithmetic)
        yield from _folding_doubts(problem, route.choice)


def _folding_doubts(problem: Problem, choice: Choice) -> Iterator[str]:
    """Those of a batch that joins src's rows."""
    if choice.query.matmul.batch_dims or math.prod(problem.dst.shape[:-2]) == 1:
        return
    src, scale = merged(problem.src, 2), problem.attrs.src_scale
    has_gaps = min(src.shape) > 1 < min(src.strides)
    if has_gaps or (choice.query.swapped and scale and math.prod(scale.desc.shape[:-2]) > 1):
        yield "oneDNN may give this batch to its reference kernel, once it has joined its rows"


def _gemmstone_doubts(choice: Choice, arithmetic: Arithmetic) -> Iterator[str]:
    matmul = choice.query.matmul
    is_late = any(map(matmul.subtracts_late, (matmul.src, matmul.weights)))
    if is_late and choice.accumulator.is_float:
        yield "the real kernel applies this zero point to its float sums, and not to the input"
    if matmul.group.bit_count() > 1:
        yield "some real kernels give wrong results for a group that is not a power of two"
    is_heavy = matmul.weights.zero_point_dims == 2 and matmul.src.type != DType.F16
    if is_heavy and choice.entry.id in _FRAGILE:
        yield "oneDNN may fail to build this kernel with these zero points, and then takes another"
    if reads_beyond_k(choice):
        yield "the real kernel's result depends on the byte after the weights"
    if choice.entry.c_interleave and arithmetic.reduction.exceptions:
        yield "this kernel's tiles are not rectangles, so stream-K splits other outputs than these"
    is_finished = matmul.has_dst_zero_point or "dst_scale" in matmul.epilogue
    if choice.split == "global" and choice.entry.k_global and is_finished:
        yield "the real kernel applies dst's scale and zero point to each work-group's sum"
    if matmul.has_dst_zero_point and matmul.group:
        yield "beside groups, the real kernel reads dst's zero point as if it had dst's type"
