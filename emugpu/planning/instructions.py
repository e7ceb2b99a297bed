"""One chain of a GPU's matrix instructions, as a kernel of the user's own would issue them."""

from __future__ import annotations

from dataclasses import replace

from emugpu.devices.device import Device
from emugpu.devices.files import presets
from emugpu.devices.units import UNITS
from emugpu.errors import Unsupported
from emugpu.planning.block_scaled import block_scaled_chain
from emugpu.planning.scaling import FACTOR_SCALES
from emugpu.planning.tiles import library_tiles
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.dot import Dot, matrix_dot
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Reduction
from emugpu.plans.tiling import launched
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem


def plan(problem: Problem, device: Device) -> Plan:
    """The chain starts from the bias, and sums in dst's type."""
    if problem.attrs.params():
        chain = _scaled_chain(problem, device)
    else:
        chain = Arithmetic(_dot(problem, device), Reduction(problem.src.shape[-1]))
    arithmetic = replace(chain, start=None if problem.bias is None else "bias")
    tiles = library_tiles(problem, device)
    return launched(Plan(problem, device, device, "mma", arithmetic, tiles, (), "one chain"))


def _scaled_chain(problem: Problem, device: Device) -> Arithmetic:
    fits = problem.attrs.params().keys() == set(FACTOR_SCALES) and problem.dst.type == DType.F32
    if fits and (chain := block_scaled_chain(problem, device.unit)):
        return chain
    raise Unsupported(
        f"{device.name} has no matrix instruction for these scales; b200 takes e8m0 block scales "
        "on both factors, or for fp4 e4m3 ones without a tensor_scale, and sums in f32; "
        "emugpu.matmul takes any scales"
    )


def _dot(problem: Problem, device: Device) -> Dot:
    a, b = ("tf32" if x.type == DType.F32 else str(x.type) for x in (problem.src, problem.weights))

    def on(unit: str) -> Dot | None:
        return matrix_dot(unit, a, b, problem.dst.type) if unit in UNITS else None

    if dot := on(device.unit):
        return dot
    able = ", ".join(name for name, each in presets().items() if on(each.unit))
    remedy = f"use one of {able}" if able else "use emugpu.matmul, which takes any types"
    raise Unsupported(
        f"{device.name} has no matrix instruction for {a} by {b} with {problem.dst.type} sums; "
        f"{remedy}"
    )
