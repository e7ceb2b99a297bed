"""A gemmstone kernel's input conversion, instruction and epilogue, from oneDNN's generator."""

from __future__ import annotations

from typing import Any

from emugpu.devices.device import Device
from emugpu.planning.epilogue import finishing_steps
from emugpu.planning.onednn3.catalogue import CatalogueEntry
from emugpu.planning.scaling import INPUT_SCALES, given, is_grouped, scale_steps
from emugpu.plans.arithmetic import Staging, Step
from emugpu.plans.dot import Dot, matrix_dot, vector_dot
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem

_WIDE_SCALES = (DType.F32, DType.BF16, DType.E8M0)


def input_format(problem: Problem, entry: CatalogueEntry, accumulator: str) -> str:
    """The format that is multiplied: "int8", "f32" or one that the matrix unit takes."""
    src, weights = problem.src.type, problem.weights.type
    if not src.is_float and not weights.is_float:
        return "int8"
    if not entry.systolic:
        return "f16" if src == weights == accumulator == "f16" else "f32"
    if DType.F32 in (src, weights):
        return "tf32" if entry.a_type == "tf32" else "bf16"
    return "bf16" if DType.BF16 in (src, weights) else "f16"


def dot_of(device: Device, format_: str, systolic: bool, accumulator: str) -> Dot | None:
    """The kernel's instruction, or None if the device's matrix unit lacks the format."""
    if format_ == "int8":
        return vector_dot(DType.S32)
    return matrix_dot(device.unit, format_, format_) if systolic else vector_dot(DType(accumulator))


def staging_of(problem: Problem, tensor: str, format_: str) -> Staging:
    """Zero points are applied to the inputs. So are grouped scales, if an input has over 8 bits."""
    zero_point, name = given(problem, f"{tensor}_zero_point"), f"{tensor}_scale"
    scale = name if is_grouped(problem, name) and name not in partial_sum_scales(problem) else None
    stored = getattr(problem, tensor).type
    exact = zero_point is None and scale is None and stored != DType.F32
    if exact or format_ not in ("f16", "bf16"):
        return Staging(zero_point, scale)
    rounding: Any = format_
    if format_ == "f16":
        # The real kernel rounds fp8's scales to f16, where they often underflow (a hazard).
        # Round them to tf32, which has the same precision and does not underflow.
        is_wide = scale is not None and getattr(problem.attrs, scale).desc.type in _WIDE_SCALES
        of_scale: Any = "tf32" if is_wide and stored.is_float and stored.bits == 8 else rounding
        return Staging(zero_point, scale, scale_rounding=of_scale, rounding=rounding)
    return Staging(zero_point, scale, difference_rounding=rounding, rounding=rounding)


def partial_sum_scales(problem: Problem) -> tuple[str, ...]:
    """The grouped scales that multiply partial sums: all, if no input has over 8 bits."""
    if max(problem.src.type.bits, problem.weights.type.bits) > 8:
        return ()
    return tuple(name for name in INPUT_SCALES if is_grouped(problem, name))


def epilogue_scales(problem: Problem) -> tuple[str, ...]:
    """The scales that multiply the finished sum."""
    return tuple(x for x in INPUT_SCALES if given(problem, x) and not is_grouped(problem, x))


def epilogue_steps(problem: Problem) -> list[Step]:
    """The epilogue, one f32 operation a step: scales, the bias, post-ops, dst's scale and type."""
    steps = scale_steps(problem, epilogue_scales(problem))
    steps += [Step("add", "bias")] * (problem.bias is not None)
    return steps + finishing_steps(problem, fused_sum=True, reciprocals=True)
