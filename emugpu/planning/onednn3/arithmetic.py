"""A generated kernel's input conversion and instruction, and its arithmetic as a whole."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from emugpu.devices.device import Device
from emugpu.planning.onednn3.choice import Choice
from emugpu.planning.onednn3.epilogue import after_integers, generated_steps, second_pass_steps
from emugpu.planning.onednn3.query import Matmul
from emugpu.planning.onednn3.route import Route
from emugpu.planning.scaling import INPUT_SCALES, given, is_grouped
from emugpu.plans.arithmetic import Arithmetic, Staging, Step
from emugpu.plans.dot import Dot, matrix_dot, vector_dot
from emugpu.plans.reduction import Level, Reduction
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem

_WIDE_SCALES = (DType.F32, DType.BF16, DType.E8M0)


def input_format(choice: Choice) -> str:
    """The format that is multiplied: "int8", "f32" or one that the matrix unit takes."""
    types = choice.query.a.type, choice.query.b.type
    if choice.sums_integers:
        return "int8"
    if not choice.entry.systolic:
        return "f16" if {*types, choice.accumulator} == {DType.F16} else "f32"
    if DType.F32 in types:
        return "tf32" if choice.entry.a_type == "tf32" else "bf16"
    return "bf16" if DType.BF16 in types else "f16"


def dot_of(device: Device, format_: str, systolic: bool, accumulator: DType) -> Dot | None:
    """The kernel's instruction, or None if the device's matrix unit lacks the format."""
    if format_ == "int8":
        return vector_dot(DType.S32)
    return matrix_dot(device.unit, format_, format_) if systolic else vector_dot(accumulator)


def staging_of(problem: Problem, tensor: str, format_: str) -> Staging:
    """Zero points are applied to the inputs. So are grouped scales, unless integers are summed."""
    zero_point, name = given(problem, f"{tensor}_zero_point"), f"{tensor}_scale"
    scale = name if is_grouped(problem, name) and format_ != "int8" else None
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


def partial_sum_scales(problem: Problem, choice: Choice) -> tuple[str, ...]:
    """The grouped scales that multiply partial sums, which are those of integer products."""
    return tuple(x for x in INPUT_SCALES if choice.sums_integers and is_grouped(problem, x))


def epilogue_steps(problem: Problem, route: Route) -> list[Step]:
    return second_pass_steps(problem) if route.is_compiled else generated_steps(problem)


def in_k_blocks(
    problem: Problem,
    matmul: Matmul,
    block: int,
    levels: tuple[Level, ...],
    steps: list[Step],
    in_f16: bool = False,
) -> tuple[Reduction, list[Step]]:
    """A long k takes several launches, which sum in dst, unless a step comes before the sum."""
    k = problem.src.shape[-1]
    if matmul.epilogue[:1] not in ((), ("sum",)):
        return Reduction(k, levels), steps
    if matmul.dst != problem.dst.type or (steps and not matmul.epilogue):
        # The epilogue is a second pass, so the launches accumulate in that pass's input.
        return Reduction(k, (Level(chunk=block), *levels)), steps
    add = Step("fused_sum_f16" if in_f16 else "fused_sum", "dst", alpha=1.0)
    blocked = [add] if matmul.beta == 1 else [replace(add, blocks="later")]
    if matmul.beta not in (0, 1):
        blocked.append(replace(add, alpha=matmul.beta, blocks="first"))
    blocked += [replace(step, blocks="last") for step in steps[bool(matmul.beta) :]]
    return Reduction(block, levels), blocked


def arithmetic_of(
    problem: Problem, route: Route, dot: Dot, format_: str, reduction: Reduction, steps: list[Step]
) -> Arithmetic:
    stores_bits = False
    if reduction.sum_type(dot.accumulator) == DType.S32:
        steps, stores_bits = after_integers(problem, steps, route.is_compiled)
    if reduction.races:
        reduction = replace(reduction, race_seed=problem.attrs.race_seed)
    src, weights = (staging_of(problem, tensor, format_) for tensor in ("src", "weights"))
    return Arithmetic(dot, reduction, tuple(steps), None, src, weights, stores_bits)
