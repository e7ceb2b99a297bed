"""oneDNN v3.7's generic matmul, widened into the last resort: everything happens in f32."""

from __future__ import annotations

from collections.abc import Iterator

from emugpu.devices.architecture import architectures
from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.plans.arithmetic import (
    Arithmetic,
    Staging,
    Step,
    dropout_step,
    eltwise_steps,
    param_step,
)
from emugpu.plans.dot import vector_dot
from emugpu.plans.launches import ceil_div, whole_launch
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Reduction
from emugpu.plans.tiling import with_forced_tiles
from emugpu.problem.dtypes import DType
from emugpu.problem.gemm_desc import GemmDesc, is_transposed
from emugpu.problem.post_ops import Binary, Eltwise, PostOp, Sum, post_op_name
from emugpu.problem.problem import Problem, beta_of
from emugpu.problem.tags import RUNTIME

_GROUP_SIZE = 32
_TILES_PER_GROUP = 1024


def obstacles(problem: Problem, device: Device) -> Iterator[Obstacle]:
    """Every well-formed problem runs."""
    return iter(())


def plan(problem: Problem, device: Device, forced: Strategy | None) -> Plan:
    gemm = GemmDesc(problem)
    strategy = Strategy(
        unroll_m=2,
        unroll_n=4,
        unroll_k=2,
        subgroup_size=architectures()[device.arch].subgroup_size,
        wg_m=_GROUP_SIZE,
        wg_n=1,
        block_k=0 if gemm.k == RUNTIME else gemm.k,
        loop_order="strided",
    )
    # Upstream sizes the range with the tile's sides exchanged, unless dst is transposed.
    halved, quartered = (gemm.m, gemm.n) if is_transposed(problem.dst) else (gemm.n, gemm.m)
    work = gemm.batch * ceil_div(halved, 2) * ceil_div(quartered, 4)
    items = _GROUP_SIZE * ceil_div(work, _TILES_PER_GROUP)
    launches = whole_launch(gemm, beta_of(problem), (items, 1, 1), (_GROUP_SIZE, 1, 1))
    why = "each work-item strides over 4x2 tiles of the result"
    own = Plan(problem, device, device, "ref_matmul", _arithmetic(gemm), strategy, launches, why)
    return with_forced_tiles(own, forced)


def _arithmetic(gemm: GemmDesc) -> Arithmetic:
    problem = gemm.problem
    attrs = problem.attrs
    steps = param_step("mul", "output_scale", attrs.output_scale)
    if attrs.dropout is not None:
        steps.append(dropout_step(attrs.dropout))
    for index, op in enumerate(attrs.post_ops):
        steps += _post_op_steps(op, post_op_name(index))
    steps += param_step("div", "dst_scale", attrs.dst_scale)
    steps += param_step("add", "dst_zero_point", attrs.dst_zero_point)
    if gemm.c_type == DType.BF16:
        steps.append(Step("flush_subnormal"))

    def staging(tensor: str) -> Staging:
        names = (f"{tensor}_zero_point", f"{tensor}_scale")
        zero_point, scale = (name if name in attrs.params() else None for name in names)
        return Staging(zero_point, scale)

    return Arithmetic(
        dot=vector_dot(DType.F32),
        reduction=Reduction(gemm.k),
        steps=tuple(steps),
        start=None if problem.bias is None else "bias",
        src=staging("src"),
        weights=staging("weights"),
    )


def _post_op_steps(op: PostOp, operand: str) -> list[Step]:
    if isinstance(op, Sum):
        return [Step("sum", "dst", alpha=op.scale, beta=op.zero_point)] if op.scale != 0 else []
    if isinstance(op, Eltwise):
        return eltwise_steps(op)
    return [Step(op.alg if isinstance(op, Binary) else "prelu", operand)]
