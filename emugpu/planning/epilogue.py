"""The part of the epilogue that follows the bias, which all current libraries share."""

from __future__ import annotations

from typing import Literal

from emugpu.plans.arithmetic import Step, dropout_step, eltwise_steps, param_step
from emugpu.problem.dtypes import FP8, DType
from emugpu.problem.post_ops import (
    Binary,
    Eltwise,
    PostOp,
    Select,
    Sum,
    condition_name,
    post_op_name,
)
from emugpu.problem.problem import Problem


def finishing_steps(
    problem: Problem,
    *,
    fp8_store: Literal["through_f16", "saturate", "round"] = "through_f16",
    fused_sum: bool = False,
    reciprocals: bool = False,
) -> list[Step]:
    """The output scale, dropout, post-ops, dst's scale and zero point, and any extra rounding.

    All are in f32. On the way to fp8, oneDNN rounds to f16 first, and cuBLAS saturates. `fused_sum`
    adds the old dst with one FMA, and `reciprocals` turns each division into a multiplication.
    """
    attrs, dst = problem.attrs, problem.dst.type
    divide = "mul_reciprocal" if reciprocals else "div"
    steps = param_step("mul", "output_scale", attrs.output_scale)
    if attrs.dropout is not None:
        steps.append(dropout_step(attrs.dropout))
    for index, op in enumerate(attrs.post_ops):
        steps += _post_op_steps(op, index, fused_sum, divide)
    if attrs.dynamic_scale is None:
        steps += param_step(divide, "dst_scale", attrs.dst_scale)
    else:
        steps += [
            Step("mul_reciprocal", "dst_scale"),
            Step("saturate", alpha=float(dst.limits.max)),
        ]
    steps += param_step("add", "dst_zero_point", attrs.dst_zero_point)
    is_fp8 = dst in FP8
    if is_fp8 and fp8_store == "saturate" and attrs.dynamic_scale is None:
        steps.append(Step("saturate", alpha=float(dst.limits.max)))
    if attrs.rounding is not None and dst != DType.F32:
        steps.append(Step("stochastic", "random", dst.limits.nmant, dst.limits.minexp))
    elif is_fp8 and fp8_store == "through_f16":
        steps.append(Step("round_f16"))
    return steps


def _post_op_steps(op: PostOp, index: int, fused_sum: bool, divide: str) -> list[Step]:
    operand = post_op_name(index)
    if isinstance(op, Sum):
        name = "fused_sum" if fused_sum and op.zero_point == 0 else "sum"
        return [Step(name, "dst", alpha=op.scale, beta=op.zero_point)] if op.scale != 0 else []
    if isinstance(op, Eltwise):
        return eltwise_steps(op)
    if isinstance(op, Select):
        return [Step("mark_unless", condition_name(index)), Step("replace_marked", operand)]
    if isinstance(op, Binary):
        return [Step(divide if op.alg == "div" else op.alg, operand)]
    return [Step("prelu", operand)]
