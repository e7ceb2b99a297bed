"""Plans that no library makes: a given arithmetic, as a kernel of the user's own would run it."""

from __future__ import annotations

from emugpu.devices.device import Device
from emugpu.devices.files import presets
from emugpu.devices.units import UNITS
from emugpu.errors import Unsupported
from emugpu.planning.block_scaled import block_scaled_arithmetic
from emugpu.planning.generic_tiles import generic_tiles
from emugpu.planning.scaling import INPUT_SCALES
from emugpu.planning.tiling import with_launches
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.dot import Dot, matrix_dot, vector_dot
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Reduction
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem


def plan_arithmetic(problem: Problem, device: Device, impl: str, arithmetic: Arithmetic) -> Plan:
    tiles, why = generic_tiles(problem, device), "the caller gave the arithmetic"
    return with_launches(Plan(problem, device, device, impl, arithmetic, tiles, (), why))


def mma_arithmetic(problem: Problem, device: Device) -> Arithmetic:
    """The device's matrix instructions along all of k, accumulating onto the bias in dst's type."""
    start = None if problem.bias is None else "bias"
    if not problem.attrs.params():
        return Arithmetic(_matrix_dot(problem, device), Reduction(problem.src.shape[-1]), (), start)
    fits = problem.attrs.params().keys() == set(INPUT_SCALES) and problem.dst.type == DType.F32
    if fits and (scaled := block_scaled_arithmetic(problem, device.unit, start)):
        return scaled
    raise Unsupported(
        f"{device.name} has no matrix instruction for these scales; b200 takes e8m0 block scales "
        "on both operands, or for fp4 e4m3 ones without a tensor_scale, and sums in f32; "
        "emugpu.matmul takes any scales"
    )


def vector_arithmetic(problem: Problem, device: Device) -> Arithmetic:
    """Exact integer products for an s32 dst, or else f32 FMAs, accumulating onto the bias."""
    is_integer = problem.dst.type == DType.S32
    dot = vector_dot(DType.S32 if is_integer else DType.F32)
    return Arithmetic(dot, Reduction(problem.src.shape[-1]), start="bias", stores_bits=is_integer)


def _matrix_dot(problem: Problem, device: Device) -> Dot:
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
