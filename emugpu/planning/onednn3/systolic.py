"""`systolic`, oneDNN's older kernel that first packs both inputs, and when it is preferred."""

from __future__ import annotations

import math
from collections.abc import Iterator

from emugpu.devices.device import Device
from emugpu.planning.generic_tiles import generic_tiles
from emugpu.planning.onednn3.arithmetic import arithmetic_of, dot_of, epilogue_steps, in_k_blocks
from emugpu.planning.onednn3.catalogue import CatalogueEntry, catalogue
from emugpu.planning.onednn3.choice import Choice
from emugpu.planning.onednn3.cost import ScoredSplit
from emugpu.planning.onednn3.describe import gpu_of, matmul_of
from emugpu.planning.onednn3.evidence import evidence_of
from emugpu.planning.onednn3.hazards import find_hazards
from emugpu.planning.onednn3.query import Gpu, Matmul, query_of
from emugpu.planning.onednn3.route import Route, route_of
from emugpu.planning.onednn3.support import unfused_post_ops
from emugpu.planning.onednn3.work_groups import work_groups_of, work_sizes
from emugpu.planning.overrides import Overrides
from emugpu.planning.tiling import with_launches, with_overrides
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Reduction
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem

_NEVER = math.inf
_INTEGER_RESULTS = (DType.S32, DType.F32, DType.S8, DType.U8, DType.F16)

# Thresholds by layout, each for 16-bit floats and for 8-bit integers.
_HPG_UNALIGNED = {"NN": (288, 656), "NT": (320, 528), "TN": (288, 352), "TT": (288, 384)}
_HPG_ALIGNED = {"NN": (8, 16), "NT": (8, 8), "TN": (16, 12), "TT": (1, 1)}
_LATER_UNALIGNED = {"NN": (1024, 624), "NT": (1024, 624), "TN": (1024, 480), "TT": (1024, 624)}
_LATER_ALIGNED = {"NT": (12_800, 10_000)}


def obstacles(problem: Problem, device: Device) -> Iterator[Obstacle]:
    if _route(problem, device) is None:
        yield Obstacle("oneDNN keeps it for some large plain products", "use gemmstone")


def plan(problem: Problem, device: Device, overrides: Overrides) -> Plan:
    route, gpu = _route(problem, device), gpu_of(device)
    assert route is not None
    assert route.matmul is not None
    matmul, kernel = route.matmul, _kernel(route.matmul, gpu)
    format_ = "int8" if matmul.is_integer else problem.src.type
    dot = dot_of(device, format_, True, DType.F32)
    assert dot is not None
    reduction, steps = Reduction(matmul.k), epilogue_steps(problem, route)
    if matmul.dst == dot.accumulator == DType.F32 and matmul.k > kernel.block_k:
        block = round_up(ceil_div(matmul.k, ceil_div(matmul.k, kernel.block_k)), dot.terms)
        if overrides.split_k is None:
            reduction, steps = in_k_blocks(problem, matmul, block, (), steps)
    arithmetic = arithmetic_of(problem, route, dot, format_, reduction, steps)
    own = Plan(
        problem,
        device,
        device,
        "systolic",
        arithmetic,
        generic_tiles(problem, device),
        (),
        "at this size, layout and alignment oneDNN packs both inputs first",
        hazards=tuple(find_hazards(arithmetic)),
        obstacles=route.declined,
        evidence=evidence_of(problem, device, arithmetic, route),
    )
    choice = Choice(query_of(matmul, gpu), kernel, ScoredSplit(0), ())
    groups = work_groups_of(choice)
    sizes = work_sizes(choice, groups, math.prod(groups.shape), own.strategy.subgroup_size)
    return with_overrides(with_launches(own, sizes), overrides)


def _route(problem: Problem, device: Device) -> Route | None:
    """It is tried before gemmstone: with the epilogue, and then without it for a second pass."""
    usual, gpu = route_of(problem, device), gpu_of(device)
    if usual.matmul is None or not usual.is_real:
        return None
    if _is_preferred(matmul := matmul_of(problem), gpu) and _fuses(problem):
        return Route(matmul, None)
    if usual.second_pass is not None and _is_preferred(usual.matmul, gpu):
        return Route(usual.matmul, None, (), usual.second_pass)
    return None


def _fuses(problem: Problem) -> bool:
    scales = [x.desc.type for name, x in problem.attrs.params().items() if name.endswith("scale")]
    bias = DType.F32 if problem.bias is None else problem.bias.type
    takes_types = set(scales) <= {DType.F32} and bias in (DType.F32, problem.weights.type)
    of_src = problem.attrs.src_scale  # if it differs by batch entry, it has groups of K elements
    has_groups = of_src is not None and math.prod(of_src.desc.shape[:-2]) > 1
    return takes_types and not has_groups and not any(unfused_post_ops(problem))


def _kernel(matmul: Matmul, gpu: Gpu) -> CatalogueEntry:
    """The catalogue's entry for packed inputs, whose tile grows with the result."""
    outputs, type_ = matmul.m * matmul.n / gpu.eus, "int8" if matmul.is_integer else matmul.src.type
    hw, tile, tags = "xe_hpc", (64, 32), {"xmx"}
    if gpu.hw == "xe_hpg":
        hw, tile = gpu.hw, (32, 32 if outputs < 6144 else 48)
        tags |= {"alt"} if outputs >= 13_824 else set()
    return next(
        entry
        for entry in catalogue()
        if (entry.hw, entry.layout, entry.a_type) == (hw, "PP", type_)
        and (entry.unroll_m, entry.unroll_n) == tile
        and entry.needs <= tags
        and entry.forbids.isdisjoint(tags)
    )


def _is_preferred(matmul: Matmul, gpu: Gpu) -> bool:
    if not (gpu.systolic and _takes(matmul)):
        return False
    m, n, k, integer = matmul.m, matmul.n, matmul.k, matmul.is_integer
    weights, src = matmul.weights, matmul.src
    layout = weights.layout.letter + src.layout.letter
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
    m, n, k, src, weights = matmul.m, matmul.n, matmul.k, matmul.src, matmul.weights
    if matmul.is_integer:
        types_fit = weights.type.bits == 8 and matmul.dst in _INTEGER_RESULTS and not matmul.group
        points = [(x.zero_point_dims, x.zero_point_type) for x in (src, weights)]
        types_fit = types_fit and set(points) <= {(None, None), (0, DType.S32)}
    else:
        types_fit = src.type == weights.type and src.type in (DType.F16, DType.BF16)
        types_fit = types_fit and matmul.dst in (src.type, DType.F32)
    largest = max(m * k * src.type.bits, k * n * weights.type.bits, m * n * matmul.dst.bits)
    return (
        types_fit
        and matmul.batch == 1
        and not matmul.dst_layout.transposed
        and matmul.accumulate in ("strict", "relaxed", "any")
        and largest // 8 < 2**31
        and min(m, n, k) > 1
        and sum(size < 32 for size in (m, n, k)) < 2
    )
