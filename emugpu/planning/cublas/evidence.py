"""What was measured of a cuBLAS plan, and what was not."""

from __future__ import annotations

from collections.abc import Iterator

from emugpu.devices.device import Device
from emugpu.planning.cublas.arithmetic import Factors
from emugpu.planning.cublas.split_k import Split, is_aligned
from emugpu.planning.scaling import INPUT_SCALES, is_grouped
from emugpu.plans.evidence import Evidence, EvidenceLevel
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import FP8, DType
from emugpu.problem.gemm_desc import is_transposed
from emugpu.problem.post_ops import Sum

_Note = tuple[EvidenceLevel, str]
_LEAST_K, _LEAST_N = 64, 16  # of the recorded products


def evidence_of_unit(device: Device) -> Evidence:
    if device.unit == "hopper":
        return Evidence("measured")
    note = "the unit is as others published it; the order and the steps are an H100's"
    return Evidence("published", (note,))


def evidence_of(plan: Plan, factors: Factors, split: Split, split_k_off: bool) -> Evidence:
    evidence = evidence_of_unit(plan.device)
    if split.doubt:
        evidence = evidence.weakened("predicted", split.doubt)
    kernels = () if split.is_recorded else _other_kernels(plan, factors, split_k_off)
    for level, note in (*kernels, *_unfused(plan, factors)):
        evidence = evidence.weakened(level, note)
    return evidence


def _other_kernels(plan: Plan, factors: Factors, split_k_off: bool) -> Iterator[_Note]:
    """Where the card may run a kernel with another order than a chain of the plan's `Dot`."""
    problem, gemm = plan.problem, plan.gemm
    if problem.window is not None:
        yield "assumed", "PyTorch convolves through cuDNN, whose order was not measured"
    if factors.src == "int8":
        return
    if not is_aligned(problem):
        yield "assumed", "for rows that are not multiples of 16 bytes cuBLAS has other kernels"
    elif factors.src in ("f32", "tf32") and gemm.n <= 16:
        yield "assumed", "for so few rows cuBLAS often runs a kernel with interleaved sums"
    elif split_k_off and factors.src not in ("f16", "bf16"):
        yield "predicted", f"PyTorch cannot switch split k off for {factors.src}"
    elif is_transposed(problem.dst):
        yield "predicted", "no product into a column-major result was surveyed"
    elif split_k_off and gemm.n == 1:
        yield "predicted", "with split k off, cuBLAS may run a matrix-vector kernel for one row"
    elif gemm.k < _LEAST_K or gemm.m < _LEAST_N:
        yield "predicted", "no product this small was recorded, and cuBLAS may have other kernels"
    if plan.arithmetic.accumulator == DType.F16:
        yield "predicted", "the unit's f16 sums were measured, but not cuBLAS's use of them"
    elif factors.src in ("f16", "bf16") and not gemm.b_type == gemm.c_type == factors.src:
        yield "predicted", f"no product of {gemm.b_type} into {gemm.c_type} was recorded"


def _unfused(plan: Plan, factors: Factors) -> Iterator[_Note]:
    problem, attrs = plan.problem, plan.problem.attrs
    if factors.dequantises:
        yield "assumed", f"the weights are dequantised to {factors.src} first, as by a model"
    elif plan.arithmetic.dot.scales is None:
        if any(is_grouped(problem, name) for name in INPUT_SCALES):
            yield "assumed", "each group's sum is taken to be scaled in f32, outside the unit"
        if DType.F4_E2M1 in (problem.src.type, problem.weights.type):
            yield "assumed", "fp4 without the unit's block scales is taken to be summed as fp8 is"
    fused = ["output_scale", *INPUT_SCALES * (factors.src in FP8)]
    is_alpha = attrs.src_scale is not None and attrs.src_scale.scalar is not None
    fused += ["src_scale"] * (is_alpha and factors.src != "int8" and not attrs.output_scale)
    fused += ["weights_scale", "weights_zero_point"] * factors.dequantises
    unfused = [name.replace("_", " ") for name in attrs.params() if name not in fused]
    post_ops = list(attrs.post_ops)
    is_gemm = problem.bias is None and attrs.params().keys() <= {"output_scale"}
    if post_ops and isinstance(post_ops[0], Sum) and is_gemm:
        del post_ops[0]
    unfused += ["post-ops"] * bool(post_ops) + ["dropout"] * (attrs.dropout is not None)
    unfused += ["stochastic rounding"] * (attrs.rounding is not None)
    if problem.bias is not None and (attrs.output_scale or factors.src == "int8"):
        unfused.append("bias")
    if unfused:
        listed = ", ".join(unfused)
        yield "assumed", f"applied in f32 after the sum, where PyTorch would not fuse: {listed}"
