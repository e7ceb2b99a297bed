"""Describing a problem and a device in the terms of oneDNN's kernel selector."""

from __future__ import annotations

import math

from emugpu.devices.device import Device
from emugpu.planning.onednn3.epilogue import epilogue_scales
from emugpu.planning.onednn3.layout import gemm_rank, layout_of, merged
from emugpu.planning.onednn3.query import Gpu, Input, Matmul
from emugpu.planning.scaling import is_grouped
from emugpu.problem.attributes import Param
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import Eltwise, Sum
from emugpu.problem.problem import Problem, beta_of


def gpu_of(device: Device) -> Gpu:
    per_core = device.architecture.eus_per_subslice
    return Gpu(device.arch, device.eu_count, per_core, device.integrated, device.unit != "none")


def matmul_of(problem: Problem) -> Matmul:
    attrs, rank = problem.attrs, gemm_rank(problem)
    dst = merged(problem.dst, rank)
    epilogue = ["scale"] * len(epilogue_scales(problem))
    epilogue += ["bias"] * (problem.bias is not None)
    epilogue += [{Sum: "sum", Eltwise: "eltwise"}.get(type(op), "binary") for op in attrs.post_ops]
    epilogue += ["dst_scale"] * (attrs.dst_scale is not None)
    return Matmul(
        src=_input(problem, "src", rank),
        weights=_input(problem, "weights", rank),
        dst=dst.type,
        dst_layout=layout_of(dst),
        m=dst.shape[-2],
        n=dst.shape[-1],
        k=problem.src.shape[-1],
        batch=math.prod(dst.shape[:-2]),
        batch_dims=rank - 2,
        fpmath=attrs.fpmath or _usual_fpmath(problem),
        accumulate=attrs.accumulate or "strict",
        deterministic=bool(attrs.deterministic),
        epilogue=tuple(epilogue),
        beta=beta_of(problem),
        has_dst_zero_point=attrs.dst_zero_point is not None,
    )


def _usual_fpmath(problem: Problem) -> str:
    """oneDNN has kernels for fp4 weights only in a 16-bit mode, so a framework would set one."""
    src = problem.src.type
    return src if problem.weights.type == DType.F4_E2M1 and src.bits == 16 else "strict"


def _input(problem: Problem, tensor: str, rank: int) -> Input:
    desc, names = getattr(problem, tensor), (f"{tensor}_scale", f"{tensor}_zero_point")
    scale, zero_point = (_dims(problem, name) for name in names)
    k = problem.src.shape[-1]
    groups = [problem.attrs.group_along_k(x) or k for x in names if is_grouped(problem, x)]
    group = min(groups, default=0)
    return Input(
        desc.type,
        layout_of(merged(desc, rank)),
        group if group % 16 == 0 else 0,
        scale == 2,
        zero_point,
        zero_point_type(problem, tensor),
    )


def _dims(problem: Problem, name: str) -> int | None:
    """0 for a single value, 1 for a vector, and 2 for groups. Batch dims do not count."""
    param: Param | None = getattr(problem.attrs, name)
    if param is None:
        return None
    return 2 if is_grouped(problem, name) else sum(size > 1 for size in param.desc.shape[-2:])


def zero_point_type(problem: Problem, tensor: str) -> DType | None:
    """One number for weights that are converted is passed in 8 bits, as fast kernels need."""
    param: Param | None = getattr(problem.attrs, f"{tensor}_zero_point")
    if param is None:
        return None
    converts = tensor == "weights" and problem.weights.type.bits < problem.src.type.bits
    if converts and param.scalar and param.desc.type.bits != 8:
        return DType.U8 if problem.weights.type == DType.U8 else DType.S8
    return param.desc.type
