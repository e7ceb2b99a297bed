"""Which attributes oneDNN 2.3's two GEMMs, `nocopy` and `ref_gemm`, accept."""

from __future__ import annotations

from collections.abc import Iterator

from emugpu.plans.obstacles import Obstacle
from emugpu.problem.attributes import SCALES, ZERO_POINTS
from emugpu.problem.dtypes import DType
from emugpu.problem.gemm_desc import GemmDesc
from emugpu.problem.post_ops import Eltwise, Sum
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import varying_dims

_TYPES = {DType.F32, DType.F16, DType.BF16, DType.S32, DType.S8, DType.U8}
_POST_OP_CHAINS = ((), (Sum,), (Eltwise,), (Sum, Eltwise))
SINGLE_VALUED = ("output_scale", "src_zero_point", "weights_zero_point")


def in_words(param: str) -> str:
    return f"the {param.replace('_', ' ')}"


def eltwise_of(problem: Problem) -> Eltwise | None:
    return next((op for op in problem.attrs.post_ops if isinstance(op, Eltwise)), None)


def gemm_attribute_obstacles(problem: Problem) -> Iterator[Obstacle]:
    attrs = problem.attrs
    params = attrs.params()
    tensors = (problem.src, problem.weights, problem.dst, problem.bias)
    if newer := sorted({each.type for each in tensors if each is not None} - _TYPES):
        yield Obstacle(
            f"oneDNN 2.3 has no {' or '.join(newer)}", "use a device with a newer library"
        )
    if attrs.accumulate == "f32" and GemmDesc(problem).acc_type != DType.F32:
        yield Obstacle(f"it sums in {GemmDesc(problem).acc_type}, not in f32", "drop accumulate")
    if attrs.rounding is not None:
        yield Obstacle("stochastic rounding is not supported", "round to nearest")
    if any(
        param.groups and max(param.groups) > 1 and varying_dims(param.desc)
        for param in params.values()
    ):
        yield Obstacle("grouped scales and zero points are not supported", "expand the groups")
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
