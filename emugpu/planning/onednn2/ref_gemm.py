"""oneDNN v2.3's reference GEMM: one work-item for each row of dst."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from emugpu.devices.architecture import architectures
from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.planning.intel_evidence import reference_evidence
from emugpu.planning.onednn2.attributes import eltwise_of, gemm_attribute_obstacles
from emugpu.planning.overrides import Overrides
from emugpu.planning.tiling import with_overrides
from emugpu.plans.arithmetic import Arithmetic, Staging, Step, eltwise_steps, param_step
from emugpu.plans.dot import vector_dot
from emugpu.plans.launches import whole_launch
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Reduction
from emugpu.problem.dtypes import DType
from emugpu.problem.gemm_desc import GemmDesc
from emugpu.problem.problem import Problem, beta_of
from emugpu.problem.tags import RUNTIME
from emugpu.problem.tensor import varying_dims

# oneDNN leaves the work-group's size to the OpenCL runtime, which must pick a divisor of n.
_LARGEST_GROUP = 256


def obstacles(problem: Problem, device: Device) -> Iterator[Obstacle]:
    gemm = GemmDesc(problem)
    outputs = _output_types(gemm)
    if gemm.c_type not in outputs:
        yield Obstacle(
            f"the types {gemm.b_type} x {gemm.a_type} -> {gemm.c_type} are not supported",
            "give src, weights and the result one float type, or use 8-bit operands",
        )
    elif gemm.bias_type not in (None, *outputs):
        yield Obstacle(f"a bias of type {gemm.bias_type} is not supported", "convert the bias")
    if problem.dst.ndim > 3:
        yield Obstacle("there is more than one batch dim", "merge the batch dims")
    elif problem.src.shape[:-2] != problem.weights.shape[:-2]:
        yield Obstacle("the batch dim is broadcast", "fold the batch into M")
    yield from gemm_attribute_obstacles(problem)
    offset = problem.attrs.dst_zero_point
    if offset is not None and varying_dims(offset.desc):
        yield Obstacle("the dst zero point is not a single value", "use one value")


def _output_types(gemm: GemmDesc) -> tuple[DType, ...]:
    """The types that dst and the bias may have."""
    if gemm.acc_type == DType.S32:
        return DType.F32, DType.S32, DType.S8, DType.U8
    if gemm.a_type != gemm.b_type or not gemm.a_type.is_float:
        return ()
    return (DType.BF16, DType.F32) if gemm.a_type == DType.BF16 else (gemm.a_type,)


def plan(problem: Problem, device: Device, overrides: Overrides) -> Plan:
    gemm = GemmDesc(problem)
    rows = max(size for size in range(1, _LARGEST_GROUP + 1) if max(gemm.n, 1) % size == 0)
    strategy = Strategy(
        unroll_m=max(gemm.m, 1),
        unroll_n=1,
        unroll_k=1,
        subgroup_size=architectures()[device.arch].subgroup_size,
        wg_m=1,
        wg_n=rows,
        block_k=0 if gemm.k == RUNTIME else gemm.k,
        kind="rows",
    )
    launches = whole_launch(gemm, beta_of(problem), (1, gemm.n, gemm.batch), (1, rows, 1))
    why = "one work-item for each row of the result"
    own = Plan(problem, device, device, "ref_gemm", _arithmetic(gemm), strategy, launches, why)
    return with_overrides(replace(own, evidence=reference_evidence(device)), overrides)


def _arithmetic(gemm: GemmDesc) -> Arithmetic:
    problem = gemm.problem
    attrs = problem.attrs
    beta, eltwise = beta_of(problem), eltwise_of(problem)
    half = gemm.acc_type == DType.F16

    stages = [
        [] if problem.bias is None else [Step("add", "bias")],
        param_step("mul", "output_scale", attrs.output_scale),
        [] if beta == 0 else [Step("sum_f16" if half else "sum", "dst", alpha=beta)],
        [] if eltwise is None else eltwise_steps(eltwise),
        param_step("add", "dst_zero_point", attrs.dst_zero_point),
    ]
    rounding = [Step("round_f16")] if half else []
    steps = [step for stage in stages if stage for step in stage + rounding]

    # An s32 sum is converted to f32 and back, unless there is no bias and no attribute.
    bare = problem.bias is None and not attrs.params() and not attrs.post_ops
    exact = bare and gemm.c_type == DType.S32
    if gemm.acc_type == DType.S32 and not exact:
        steps.insert(0, Step("from_s32"))
    return Arithmetic(
        dot=vector_dot(gemm.acc_type),
        reduction=Reduction(gemm.k),
        steps=tuple(steps),
        src=Staging("src_zero_point" if attrs.src_zero_point else None),
        weights=Staging("weights_zero_point" if attrs.weights_zero_point else None),
        stores_bits=exact,
    )
