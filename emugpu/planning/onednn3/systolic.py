"""`systolic`, oneDNN's older kernel that first packs both inputs, and when it is preferred."""

from __future__ import annotations

import math
from collections.abc import Iterator

from emugpu.devices.device import Device
from emugpu.planning.generic_tiles import generic_tiles
from emugpu.planning.intel_evidence import NOT_ON_INTEL, dpas_notes
from emugpu.planning.onednn3.arithmetic import dot_of, epilogue_steps
from emugpu.planning.onednn3.describe import beyond_scope, gpu_of, matmul_of
from emugpu.planning.onednn3.query import Gpu, Matmul, bits, stored_operands
from emugpu.planning.overrides import Overrides
from emugpu.planning.tiling import with_launches, with_overrides
from emugpu.plans.arithmetic import Arithmetic, Step
from emugpu.plans.evidence import Evidence
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Reduction
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem

_NEVER = math.inf

# Thresholds by layout, each for 16-bit floats and for 8-bit integers.
_HPG_UNALIGNED = {"NN": (288, 656), "NT": (320, 528), "TN": (288, 352), "TT": (288, 384)}
_HPG_ALIGNED = {"NN": (8, 16), "NT": (8, 8), "TN": (16, 12), "TT": (1, 1)}
_LATER_UNALIGNED = {"NN": (1024, 624), "NT": (1024, 624), "TN": (1024, 480), "TT": (1024, 624)}
_LATER_ALIGNED = {"NT": (12_800, 10_000)}


def obstacles(problem: Problem, device: Device) -> Iterator[Obstacle]:
    known = not problem.has_runtime_dims
    if not (known and _is_preferred(matmul_of(problem), gpu_of(device))) or any(
        beyond_scope(problem)
    ):
        yield Obstacle("oneDNN keeps it for some large plain products", "use gemmstone")


def plan(problem: Problem, device: Device, overrides: Overrides) -> Plan:
    integers = not problem.src.type.is_float
    dot = dot_of(device, "int8" if integers else problem.src.type, True, "f32")
    assert dot is not None
    steps = epilogue_steps(problem)
    exact = integers and not steps and problem.dst.type == DType.S32
    steps = [Step("from_s32")] * (integers and not exact) + steps
    arithmetic = Arithmetic(dot, Reduction(problem.src.shape[-1]), tuple(steps), stores_bits=exact)
    guess = "this kernel's code was not read: it is assumed to sum all of k in order, unsplit"
    evidence = Evidence("assumed", (guess, *dpas_notes(arithmetic, device), NOT_ON_INTEL))
    why = "at this size, layout and alignment oneDNN packs both inputs first"
    strategy = generic_tiles(problem, device)
    own = Plan(
        problem, device, device, "systolic", arithmetic, strategy, (), why, evidence=evidence
    )
    return with_overrides(with_launches(own), overrides)


def _is_preferred(matmul: Matmul, gpu: Gpu) -> bool:
    if not (gpu.systolic and _takes(matmul)):
        return False
    m, n, k, integer = matmul.m, matmul.n, matmul.k, matmul.is_integer
    weights, src = stored_operands(matmul)
    layout = weights.layout + src.layout
    alignment = math.gcd(weights.leading_bytes, src.leading_bytes, 64)
    if gpu.hw != "xe_hpg":
        table = _LATER_UNALIGNED if alignment < 4 else _LATER_ALIGNED
        side = table.get(layout, (_NEVER, _NEVER))[integer]
        return m * n >= side**2 and (integer or m * n >= 4096 * gpu.eus)
    if alignment < 4:
        side = _HPG_UNALIGNED[layout][integer]
        return m * n >= side**2 or k >= side
    return min(m, n) > 1024 and m * n > _hpg_millions(layout, integer, alignment, k) * 2**20


def _hpg_millions(layout: str, integer: bool, alignment: int, k: int) -> float:
    if alignment == 64 or layout == "TT":
        return _HPG_ALIGNED[layout][integer]
    if layout == "NT" and integer:
        return 8 if alignment == 32 else 16
    if layout == "TN" and integer:
        return 24 if k < 512 else _NEVER
    return 16 if layout == "TN" and k > 2048 else _NEVER


def _takes(matmul: Matmul) -> bool:
    m, n, k = matmul.m, matmul.n, matmul.k
    if matmul.is_integer:
        types_fit = matmul.dst != "bf16" and matmul.bias_type in (None, "f32")
        types_fit = types_fit and bits(matmul.weights) == 8 and not matmul.group
    else:
        types_fit = matmul.src == matmul.weights and matmul.src in ("f16", "bf16")
        types_fit = types_fit and matmul.dst in (matmul.src, "f32")
    largest = max(m * k * bits(matmul.src), k * n * bits(matmul.weights), m * n * bits(matmul.dst))
    return (
        types_fit
        and matmul.batch == 1
        and matmul.accumulate in ("strict", "relaxed", "any")
        and largest // 8 < 2**31
        and min(m, n, k) > 1
        and sum(size < 32 for size in (m, n, k)) < 2
    )
