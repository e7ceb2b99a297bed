"""The two passes of a product with a dynamic dst scale.

Such a scale is computed from a whole group of results. So the first pass stores the results in
f32, and the second divides them by their scales and stores them in dst's type.
"""

from __future__ import annotations

from dataclasses import replace

from emugpu.planning.dispatch import dispatch
from emugpu.plans.arithmetic import Arithmetic, Step
from emugpu.plans.dot import vector_dot
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Reduction
from emugpu.problem.attributes import Attributes
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc

_FIRST_OF_SECOND_PASS = Step("mul_reciprocal", "dst_scale")


def product_pass(plan: Plan) -> Plan:
    """The plan up to the dynamic scale, with an f32 result. Any other plan is returned whole."""
    problem, steps = plan.problem, plan.arithmetic.steps
    if problem.attrs.dynamic_scale is None:
        return plan
    attrs = replace(
        problem.attrs, dst_scale=None, dst_zero_point=None, dynamic_scale=None, rounding=None
    )
    return replace(
        plan,
        problem=replace(problem, dst=TensorDesc(problem.dst.shape, DType.F32), attrs=attrs),
        arithmetic=replace(plan.arithmetic, steps=steps[: steps.index(_FIRST_OF_SECOND_PASS)]),
    )


def scaling_pass(plan: Plan) -> Plan:
    """The rest of the epilogue, as a GEMM with k = 0 whose bias is the first pass's result."""
    dst, attrs, steps = plan.problem.dst, plan.problem.attrs, plan.arithmetic.steps
    *batch, rows, cols = dst.shape
    shapes = (*batch, rows, 0), (*batch, 0, cols), dst.shape
    src, weights, results = (TensorDesc(shape, DType.F32) for shape in shapes)
    kept = Attributes(
        dst_scale=attrs.dst_scale, dst_zero_point=attrs.dst_zero_point, rounding=attrs.rounding
    )
    empty = dispatch(Problem(src, weights, dst, results, kept), plan.device, "ref_matmul")
    steps = steps[steps.index(_FIRST_OF_SECOND_PASS) :]
    return replace(empty, arithmetic=Arithmetic(vector_dot(DType.F32), Reduction(0), steps, "bias"))
