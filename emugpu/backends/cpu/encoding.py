"""Encodes a plan's arithmetic as the engine's structures, which `engine/records.pxd` describes."""

from __future__ import annotations

import math
from typing import Any

from emugpu.backends.cpu.engine import records
from emugpu.backends.cpu.engine.binding import StoredArithmetic
from emugpu.backends.cpu.engine.isa import DEQUANTIZER_ROUNDINGS, DOT_NUMBERS, STEP_NUMBERS
from emugpu.plans.arithmetic import Staging, Step, dropout_threshold
from emugpu.plans.dot import Dot, vector_dot
from emugpu.plans.plan import Plan
from emugpu.problem.attributes import Param
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem
from emugpu.problem.window import TapOrder, Window

Record = dict[str, Any]
Numbers = dict[str | None, int]

# Each format holds the integers below this magnitude exactly.
_EXACT_INTEGERS = {"f32": 2**23, "tf32": 2**11, "f16": 2**11, "bf16": 2**8}
# Each of these is monotonic in its first argument, with -0 below +0, and passes a NaN on.
_MONOTONIC_STEPS = {"add", "sub", "mul", "mul_add_zero", "round_bf16"}
_MONOTONIC_STEPS |= {"sum", "fused_sum", "fused_scale"}


def operand_numbers(problem: Problem) -> Numbers:
    """The engine's number for each operand name, and for None, "keep" and "random"."""
    others = {None: records.NONE, "keep": records.KEEP, "random": records.RANDOM}
    return others | {name: number for number, name in enumerate(problem.operands())}


def encode_arithmetic(plan: Plan) -> StoredArithmetic:
    arithmetic, problem, attrs = plan.arithmetic, plan.problem, plan.problem.attrs
    names, numbers, dot = tuple(problem.operands()), operand_numbers(problem), arithmetic.dot
    *batch, rows, cols = problem.dst.shape
    settings = {
        "dot_kind": DOT_NUMBERS[dot.accumulator if dot.kind in ("fma", "integer") else dot.kind],
        "operand_count": len(names),
        "step_count": len(arithmetic.steps),
        "batch_dims": len(batch),
        "start": numbers[arithmetic.start],
        "mask": numbers.get("mask", records.NONE),
        "tested_steps": _tested_steps(plan),
        "sums_integers": dot.kind == "integer",
        "has_f16_inputs": _has_f16_inputs(plan),
        "wider_operands": dot.wider_factors,
        "stores_bits": arithmetic.stores_bits,
        "has_window": problem.window is not None,
        "batch_shape": _per_batch_dim(batch),
        "result_rows": rows,
        "result_cols": cols,
        "dropout_seed": attrs.dropout.seed if attrs.dropout else 0,
        "dropout_threshold": dropout_threshold(attrs.dropout) if attrs.dropout else 0,
        "rounding_seed": attrs.rounding.seed if attrs.rounding else 0,
    }
    params = attrs.params()
    return StoredArithmetic(
        names,
        settings,
        [
            _conversion(problem, dot, records.SRC, arithmetic.src, numbers),
            _conversion(problem, dot, records.WEIGHTS, arithmetic.weights, numbers),
        ],
        [_step(step, numbers) for step in arithmetic.steps],
        [_grouping(params.get(name)) for name in names],
        None if dot.adder is None else dot.unit_fields(),
        None if problem.window is None else _window(problem.window, plan.gemm.k),
    )


def _tested_steps(plan: Plan) -> int:
    """The number of monotonic steps after which a sum's rounding to bf16 decides the result."""
    steps = plan.arithmetic.steps
    if steps and (steps[-1].op, steps[-1].alpha) == ("relu", 0):  # it commutes with the rounding
        steps = steps[:-1]
    is_rounded = plan.problem.dst.type == DType.BF16 and not plan.arithmetic.stores_bits
    is_monotonic = all(step.op in _MONOTONIC_STEPS for step in steps)
    return len(steps) if is_rounded and is_monotonic else records.NONE


def _window(window: Window, k: int) -> Record:
    plain = TapOrder(k // math.prod(window.kernel), 1, window.kernel[2])
    return vars(window) | vars(window.tap_order or plain)


def _has_f16_inputs(plan: Plan) -> bool:
    """Whether the plan is plain f16 FMAs on f16 inputs, which some CPUs have an instruction for."""
    arithmetic, problem = plan.arithmetic, plan.problem
    sides = (problem.src.type, arithmetic.src), (problem.weights.type, arithmetic.weights)
    return (arithmetic.dot, arithmetic.start) == (vector_dot(DType.F16), None) and all(
        staging.rounding == "f16" or (type_, staging) == (DType.F16, Staging())
        for type_, staging in sides
    )


def _per_batch_dim(sizes: list[int]) -> list[int]:
    return sizes + [1] * (records.BATCH_DIMS - len(sizes))


def _step(step: Step, numbers: Numbers) -> Record:
    alpha_from, alpha_times, *_ = *step.alpha_from, None, None
    return {
        "number": STEP_NUMBERS[step.op],
        "operand": numbers[step.operand],
        "alpha": step.alpha,
        "beta": step.beta,
        "alpha_from": numbers[alpha_from],
        "alpha_times": numbers[alpha_times],
        "reads_bits": step.op in ("add_s32", "sub_s32"),
        "in_first_block": step.blocks != "later",
        "in_later_blocks": step.blocks != "first",
        "only_in_last_block": step.blocks == "last",
    }


def _grouping(param: Param | None) -> Record:
    axes = () if param is None else range(param.desc.ndim)
    *batch, row, col = [param.group(axis) or 1 for axis in axes if param] or (1, 1)
    return {"row": row, "col": col, "batch": _per_batch_dim(batch)}


def _conversion(
    problem: Problem, dot: Dot, side: int, staging: Staging, numbers: Numbers
) -> Record:
    """Encode the steps that convert src or the weights while they are packed."""
    stored = (problem.src, problem.weights)[side].type
    dequantizing, reading = _dequantizing_steps(dot, staging), _unit_input_steps(dot, side)
    steps = [_step(step, numbers) for step in dequantizing + reading]
    least, most = (0, 0) if stored.is_float else (int(stored.limits.min), int(stored.limits.max))
    zero_point = _type_of(problem, staging.zero_point)
    if zero_point is not None and not zero_point.is_float and zero_point != DType.S32:
        least, most = least - int(zero_point.limits.max), most - int(zero_point.limits.min)
    return {
        "zero_point": numbers[staging.zero_point],
        "scale": numbers[staging.scale],
        "step_count": len(steps),
        "steps": steps + [_step(Step("add"), numbers)] * (records.CONVERSION_STEPS - len(steps)),
        "least": least,
        "most": most,
        "dequantizer": _dequantizer(problem, dot, side, staging, len(dequantizing)),
    }


def _type_of(problem: Problem, param: str | None) -> DType | None:
    return None if param is None else problem.attrs.params()[param].desc.type


def _dequantizing_steps(dot: Dot, staging: Staging) -> list[Step]:
    def rounded(to: str) -> list[Step]:
        return [Step(f"round_{to}")] * (to != "f32")

    if dot.scales is not None:
        return [Step("attach_scale", staging.scale)]
    subtract = "sub_s32" if dot.kind == "integer" else "sub"
    multiply = "mul" if staging.scale_rounding == "f32" else f"mul_by_{staging.scale_rounding}"
    return [
        *[Step(subtract, staging.zero_point)] * (staging.zero_point is not None),
        *rounded(staging.difference_rounding),
        *[Step(multiply, staging.scale)] * (staging.scale is not None),
        *rounded(staging.rounding),
    ]


def _unit_input_steps(dot: Dot, side: int) -> list[Step]:
    """The steps that a matrix unit applies to its inputs: truncation, and flushing subnormals."""
    if dot.factors is None or dot.adder is None:
        return []
    truncate = [Step("cut_tf32")] * (dot.factors[side] == "tf32" or dot.wider_factors)
    return truncate + [Step("flush_subnormal")] * dot.adder.flushes


def _dequantizer(problem: Problem, dot: Dot, side: int, staging: Staging, steps: int) -> Record:
    """Encode whether and how the int4 and int8 kernels can replace the first `steps` steps."""
    stored, params = (problem.src, problem.weights)[side].type, problem.attrs.params()
    used = [params[name] for name in (staging.zero_point, staging.scale) if name is not None]
    is_signed = not stored.is_float and stored.limits.min < 0
    # The kernels bias signed values and their zero points, which must not cause any rounding.
    must_be_exact = is_signed or staging.difference_rounding != "f32"
    zero_point = _type_of(problem, staging.zero_point)
    float_zero_point = zero_point is not None and zero_point.is_float
    is_possible = (
        not stored.is_float
        and stored.bits <= 8
        and dot.kind != "integer"
        and not (side == records.SRC and problem.window)
        and all(param.group(-1 if side == records.SRC else -2) % 8 == 0 for param in used)
        and staging.rounding in DEQUANTIZER_ROUNDINGS
        and not (float_zero_point and (must_be_exact or staging.rounding == "bf16"))
    )
    return {
        "is_possible": is_possible,
        "steps": steps,
        "scale_step": rounding_step(staging.scale_rounding),
        "rounding": DEQUANTIZER_ROUNDINGS.get(staging.rounding, 0),
        "flip": is_signed << (stored.bits - 1),
        "mask": (1 << stored.bits) - 1,
        "exact_up_to": 0 if float_zero_point else _EXACT_INTEGERS[staging.difference_rounding],
    }


def rounding_step(format_: str | None) -> int:
    """The number of the step that rounds an f32 to `format_`; none is needed for f32."""
    return records.NONE if format_ in (None, "f32") else STEP_NUMBERS[f"round_{format_}"]
