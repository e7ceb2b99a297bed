"""The attributes that both v2.3 GEMMs, `nocopy` and `ref_gemm`, understand."""

from __future__ import annotations

from collections.abc import Iterator

from emugpu.plans.obstacles import Obstacle
from emugpu.problem.attributes import SCALES, ZERO_POINTS
from emugpu.problem.dtypes import DType
from emugpu.problem.gemm_desc import GemmDesc
from emugpu.problem.post_ops import Eltwise, Sum
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import varying_dims

_POST_OP_CHAINS = ((), (Sum,), (Eltwise,), (Sum, Eltwise))
SINGLE_VALUED = ("output_scale", "src_zero_point", "weights_zero_point")


def in_words(param: str) -> str:
    return f"the {param.replace('_', ' ')}"


def eltwise_of(problem: Problem) -> Eltwise | None:
    return next((op for op in problem.attrs.post_ops if isinstance(op, Eltwise)), None)


def gemm_attribute_obstacles(problem: Problem) -> Iterator[Obstacle]:
    attrs = problem.attrs
    params = attrs.params()
    if params.keys() & SCALES.keys():
        yield Obstacle(
            "per-argument scales are not supported",
            "fold the scales into one output_scale, which also multiplies the bias",
        )
    if params.keys() & ZERO_POINTS.keys() and GemmDesc(problem).acc_type != DType.S32:
        yield Obstacle("zero points need 8-bit src and weights", "drop the zero points")
    for name in SINGLE_VALUED:
        if name in params and varying_dims(params[name].desc):
            yield Obstacle(
                f"{in_words(name)} is not a single value", f"give {in_words(name)} one value"
            )
    if attrs.dropout is not None:
        yield Obstacle("dropout is not supported", "apply the dropout afterwards")
    if tuple(map(type, attrs.post_ops)) not in _POST_OP_CHAINS:
        chain = ", ".join(type(op).__name__.lower() for op in attrs.post_ops)
        yield Obstacle(
            f"the post-ops ({chain}) are not a sum, an eltwise, or a sum then an eltwise",
            "keep at most a sum and then one eltwise, and apply the other post-ops afterwards",
        )
    if any(isinstance(op, Sum) and op.zero_point for op in attrs.post_ops):
        yield Obstacle("the sum has a zero point", "subtract it from out beforehand")
