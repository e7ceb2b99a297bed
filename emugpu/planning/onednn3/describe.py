"""Describing a problem and a device in the terms of oneDNN's kernel selector."""

from __future__ import annotations

from collections.abc import Iterator

from emugpu.devices.device import Device
from emugpu.planning.onednn3.query import Gpu, Matmul
from emugpu.planning.scaling import INPUT_SCALES, given, is_grouped
from emugpu.problem.dtypes import FP8, DType
from emugpu.problem.gemm_desc import GemmDesc, folds_batch
from emugpu.problem.post_ops import Binary, Eltwise, Sum
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import varying_dims

_GROUPED = (*INPUT_SCALES, "src_zero_point", "weights_zero_point")


def gpu_of(device: Device) -> Gpu:
    per_core = device.architecture.eus_per_subslice
    return Gpu(device.arch, device.eu_count, per_core, device.integrated, device.unit != "none")


def matmul_of(problem: Problem) -> Matmul:
    gemm, attrs, folded = GemmDesc(problem), problem.attrs, folds_batch(problem)
    epilogue = ["scale" for x in INPUT_SCALES if given(problem, x) and not is_grouped(problem, x)]
    epilogue += ["bias"] * (problem.bias is not None)
    epilogue += [{Sum: "sum", Eltwise: "eltwise"}.get(type(op), "binary") for op in attrs.post_ops]
    groups = _groups(problem)
    zero_point = attrs.weights_zero_point
    return Matmul(
        src=str(gemm.b_type),
        weights=str(gemm.a_type),
        dst=str(gemm.c_type),
        m=gemm.n * gemm.batch if folded else gemm.n,
        n=gemm.m,
        k=gemm.k,
        batch=1 if folded else gemm.batch,
        trans_src=gemm.transb and not folded,
        trans_weights=gemm.transa,
        fpmath=attrs.fpmath or "strict",
        accumulate=attrs.accumulate or "strict",
        deterministic=bool(attrs.deterministic),
        group=min(groups) if groups and min(groups) % 16 == 0 else 0,
        zero_point_bits=0 if zero_point is None else zero_point.desc.type.bits,
        zero_point_is_vector=zero_point is not None and bool(varying_dims(zero_point.desc)),
        epilogue=tuple(epilogue),
        bias_type=None if gemm.bias_type is None else str(gemm.bias_type),
    )


def beyond_scope(problem: Problem) -> Iterator[str]:
    """The features of the problem for which emugpu's choice of kernel was not checked."""
    attrs, src, weights = problem.attrs, problem.src.type, problem.weights.type
    decompresses = src.is_float and src.bits >= 16 and weights.bits < 16
    plain = src == weights or (src.is_8bit and weights.is_8bit) or {src, weights} <= set(FP8)
    types = (src, weights, problem.dst.type)
    if not (plain or decompresses) or DType.F4_E2M1 in types or problem.dst.type.bits < 8:
        yield f"the types {src} x {weights} -> {problem.dst.type}"
    if weights.bits == 4 and (problem.weights.shape[-1] % 2 or problem.weights.shape[-2] % 2):
        yield "4-bit weights with an odd size"
    if sum(size > 1 for size in problem.dst.shape[:-2]) > 1 and not folds_batch(problem):
        yield "several batch dims"
    for name in ("output_scale", "dst_scale", "src_zero_point", "dst_zero_point", "dropout"):
        if getattr(attrs, name) is not None:
            yield f"the {name.replace('_', ' ')}"
    if attrs.rounding is not None:
        yield "stochastic rounding"
    if attrs.weights_zero_point is not None and not decompresses:
        yield "the weights' zero point"
    groups, k = _groups(problem), problem.src.shape[-1]
    regular = decompresses and len(groups) == 1 and k % min(groups) == min(groups) % 16 == 0
    sum_scales = [name for name in INPUT_SCALES if is_grouped(problem, name)]
    if (groups or sum_scales) and (not regular or "src_scale" in sum_scales):
        yield "these groups"
    sums = [op for op in attrs.post_ops if isinstance(op, Sum)]
    if sums not in ([], [Sum()]):
        yield "a sum with a scale or a zero point, or several sums"
    if not all(isinstance(op, Sum | Eltwise | Binary) for op in attrs.post_ops):
        yield "a PRelu or a Select"


def _groups(problem: Problem) -> set[int]:
    return {problem.attrs.group_along_k(name) for name in _GROUPED} - {0}
