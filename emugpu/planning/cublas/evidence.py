"""Which parts of a cuBLAS plan were measured, and which are predicted or assumed."""

from __future__ import annotations

from collections.abc import Iterator

from emugpu.devices.device import Device
from emugpu.planning.cublas.arithmetic import InputFormats
from emugpu.planning.cublas.split_k import SplitChoice, is_aligned
from emugpu.planning.scaling import INPUT_SCALES, is_grouped
from emugpu.plans.evidence import Evidence, EvidenceLevel
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import FP8, DType
from emugpu.problem.gemm_desc import is_transposed
from emugpu.problem.post_ops import Sum

_Note = tuple[EvidenceLevel, str]
_LEAST_K, _LEAST_N = 64, 16  # the smallest sizes among the recorded products


def evidence_of_unit(device: Device) -> Evidence:
    if device.unit == "hopper":
        return Evidence("measured")
    note = "the tensor core is as others published it; split-K and epilogue are an H100's"
    return Evidence("published", (note,))


def evidence_of(
    plan: Plan, formats: InputFormats, split: SplitChoice, split_k_off: bool
) -> Evidence:
    evidence = evidence_of_unit(plan.device)
    if split.doubt:
        evidence = evidence.weakened("predicted", split.doubt)
    kernels = () if split.is_recorded else _other_kernels(plan, formats, split_k_off)
    for level, note in (*kernels, *_unfused(plan, formats)):
        evidence = evidence.weakened(level, note)
    return evidence


def _other_kernels(plan: Plan, formats: InputFormats, split_k_off: bool) -> Iterator[_Note]:
    """Cases in which cuBLAS may run a kernel whose order of summation is not the plan's."""
    problem, gemm = plan.problem, plan.gemm
    if problem.window is not None:
        yield "assumed", "PyTorch convolves through cuDNN, whose order was not measured"
    if formats.src == "int8":
        return
    if not is_aligned(problem):
        yield "assumed", "for rows that are not multiples of 16 bytes cuBLAS has other kernels"
    elif formats.src in ("f32", "tf32") and gemm.n <= 16:
        yield "assumed", "for so few rows cuBLAS often runs a kernel with interleaved sums"
    elif split_k_off and formats.src not in ("f16", "bf16"):
        yield "predicted", f"PyTorch cannot switch split-K off for {formats.src}"
    elif is_transposed(problem.dst):
        yield "predicted", "no product into a column-major result was recorded"
    elif split_k_off and gemm.n == 1:
        yield "predicted", "with split-K off, cuBLAS may run a GEMV kernel for a single row"
    elif gemm.k < _LEAST_K or gemm.m < _LEAST_N:
        yield "predicted", "no product this small was recorded, and cuBLAS may have other kernels"
    if plan.arithmetic.accumulator == DType.F16:
        yield "predicted", "the tensor core's f16 accumulation was measured, but not in cuBLAS"
    elif formats.src in ("f16", "bf16") and not gemm.b_type == gemm.c_type == formats.src:
        yield "predicted", f"no product of {gemm.b_type} into {gemm.c_type} was recorded"


def _unfused(plan: Plan, formats: InputFormats) -> Iterator[_Note]:
    """What the plan does that a cuBLAS kernel would not, so that its arithmetic is assumed."""
    problem, attrs = plan.problem, plan.problem.attrs
    if formats.dequantizes:
        yield "assumed", f"the weights are dequantized to {formats.src} first, as by a model"
    elif plan.arithmetic.dot.scales is None:
        if any(is_grouped(problem, name) for name in INPUT_SCALES):
            yield "assumed", "each group's sum is assumed to be scaled in f32, not by the unit"
        if DType.F4_E2M1 in (problem.src.type, problem.weights.type):
            yield "assumed", "fp4 without block scales is assumed to be summed like fp8"
    fused = ["output_scale", *INPUT_SCALES * (formats.src in FP8)]
    is_alpha = attrs.src_scale is not None and attrs.src_scale.scalar is not None
    fused += ["src_scale"] * (is_alpha and formats.src != "int8" and not attrs.output_scale)
    fused += ["weights_scale", "weights_zero_point"] * formats.dequantizes
    unfused = [name.replace("_", " ") for name in attrs.params() if name not in fused]
    post_ops = list(attrs.post_ops)
    is_gemm = problem.bias is None and attrs.params().keys() <= {"output_scale"}
    if post_ops and isinstance(post_ops[0], Sum) and is_gemm:
        del post_ops[0]
    unfused += ["post-ops"] * bool(post_ops) + ["dropout"] * (attrs.dropout is not None)
    unfused += ["stochastic rounding"] * (attrs.rounding is not None)
    if problem.bias is not None and (attrs.output_scale or formats.src == "int8"):
        unfused.append("bias")
    if unfused:
        listed = ", ".join(unfused)
        yield "assumed", f"applied in f32 after the sum, where PyTorch would not fuse: {listed}"
