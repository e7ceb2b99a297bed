"""oneDNN 2.3's generated GEMM, which reads A and B in place, without packing them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from emugpu.devices.catalogue import candidates, kernel_key
from emugpu.devices.device import Device
from emugpu.planning.intel_evidence import modelled
from emugpu.planning.onednn2.attributes import (
    SINGLE_VALUED,
    eltwise_of,
    gemm_attribute_obstacles,
    in_words,
)
from emugpu.planning.onednn2.hazards import find_hazards
from emugpu.planning.onednn2.selection import select
from emugpu.planning.overrides import Overrides
from emugpu.planning.tiling import with_split_k, with_tiles
from emugpu.plans.arithmetic import Arithmetic, Staging, Step, eltwise_steps
from emugpu.plans.dot import vector_dot
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Reduction
from emugpu.problem.dtypes import DType
from emugpu.problem.gemm_desc import GemmDesc
from emugpu.problem.problem import Problem, beta_of
from emugpu.problem.tensor import varying_dims

ELTWISE = ("relu", "abs", "square", "round", "linear", "clip", "logistic")


def obstacles(problem: Problem, device: Device) -> Iterator[Obstacle]:
    gemm = GemmDesc(problem)
    if not candidates(kernel_key(device.arch, gemm, gemm.acc_type)):
        yield Obstacle(f"{device.name} has no strategies", "choose another device")
    same_floats = gemm.a_type == gemm.b_type == gemm.acc_type
    if gemm.c_type != gemm.acc_type or not (same_floats or gemm.acc_type == DType.S32):
        yield Obstacle(
            f"the types {gemm.b_type} x {gemm.a_type} -> {gemm.c_type} are not supported",
            "use f32 throughout, f16 throughout, or u8/s8 operands with an s32 result",
        )
    if problem.dst.ndim > 4:
        yield Obstacle("there are more than two batch dims", "merge batch dims")
    if problem.has_runtime_dims:
        yield Obstacle("dims or strides are run-time", "plan with the real sizes")
    if gemm.k == 0:
        yield Obstacle("k = 0, for which the kernel is never launched", "use K >= 1")
    yield from _bias_obstacles(gemm)
    yield from gemm_attribute_obstacles(problem)
    yield from _param_obstacles(problem)
    eltwise = eltwise_of(problem)
    if eltwise is not None and eltwise.alg not in ELTWISE:
        yield Obstacle(
            f"the eltwise {eltwise.alg} is not supported",
            f"apply {eltwise.alg} afterwards, or use one of {', '.join(ELTWISE)}",
        )


def _bias_obstacles(gemm: GemmDesc) -> Iterator[Obstacle]:
    if gemm.bias_type is None:
        return
    if gemm.c_type == DType.S32:
        yield Obstacle(
            "a bias with an s32 result would never be read",
            "pass the bias as zero_points['dst'], which is added last",
        )
    elif gemm.bias_type != gemm.c_type:
        yield Obstacle(
            f"the bias is {gemm.bias_type} and the result {gemm.c_type}",
            f"convert the bias to {gemm.c_type}",
        )
    if gemm.bias_mask & 6 == 6:
        yield Obstacle("the bias varies along both M and N", "put it in out, and add a Sum")


def _param_obstacles(problem: Problem) -> Iterator[Obstacle]:
    for name, param in problem.attrs.params().items():
        if name in SINGLE_VALUED and not varying_dims(param.desc):
            if param.scalar is None:
                yield Obstacle(f"{in_words(name)} is run-time", "give its value when planning")
            elif name != "output_scale" and param.scalar == "long":
                yield Obstacle(
                    f"{in_words(name)} does not fit in the 16 bits that the kernel keeps",
                    "use a zero point from -32767 to 32768",
                )


def plan(problem: Problem, device: Device, overrides: Overrides) -> Plan:
    gemm = GemmDesc(problem)
    key = kernel_key(device.arch, gemm, gemm.acc_type)
    strategy, why = select(key, device.hw_threads, gemm.m, gemm.n, gemm.batch)
    block_k = strategy.block_k
    if overrides.block_k is not None or overrides.split_k is not None:
        block_k = overrides.block_k
    if not block_k or gemm.acc_type == DType.S32:
        block_k = max(gemm.k, 1)
    untiled = Plan(problem, device, device, "nocopy", _arithmetic(gemm, block_k), strategy, (), why)
    if overrides.tiles is not None:
        strategy, why = overrides.tiles, "forced"
    tiled = with_tiles(with_split_k(untiled, overrides.split_k), strategy, device, why)
    how = "oneDNN's machine code was run in a software model of the instruction set"
    hazards = tuple(find_hazards(gemm, device, strategy))
    return replace(tiled, hazards=hazards, evidence=modelled(device, how))


def _arithmetic(gemm: GemmDesc, block_k: int) -> Arithmetic:
    problem = gemm.problem
    attrs = problem.attrs
    alpha_from = () if attrs.output_scale is None else ("output_scale",)
    beta, eltwise = beta_of(problem), eltwise_of(problem)
    half = gemm.acc_type == DType.F16

    steps = []
    if problem.bias is not None:
        steps.append(Step("add_f16" if half else "add", "bias", blocks="last"))
    if gemm.acc_type == DType.S32:
        steps.append(Step("from_s32"))
    if not half:
        steps += _update(alpha_from, beta, "mul", "fused_sum")
    elif eltwise is None:
        steps += _update(alpha_from, _as_f16(beta), "mul_f16", "fused_sum_f16")
    else:
        steps += _mixed_precision_update(alpha_from, beta)
    if eltwise is not None:
        steps += eltwise_steps(eltwise, "last")
    offset = attrs.dst_zero_point is not None
    if offset:
        steps += [Step("to_s32"), Step("add_s32", "dst_zero_point")]

    return Arithmetic(
        dot=vector_dot(gemm.acc_type),
        reduction=Reduction(block_k),
        steps=tuple(step for step in steps if step.blocks != "later" or gemm.k > block_k),
        src=Staging("src_zero_point" if attrs.src_zero_point else None),
        weights=Staging("weights_zero_point" if attrs.weights_zero_point else None),
        stores_bits=offset,
    )


def _update(alpha_from: tuple[str, ...], beta: float, multiply: str, fused_sum: str) -> list[Step]:
    """Round `sum * alpha`, then add `C * beta` by an FMA. Later k blocks add to C with beta = 1."""
    steps = [Step(multiply, alpha_from=alpha_from)] if alpha_from else []
    if beta != 0:
        steps.append(Step(fused_sum, "dst", alpha=beta, blocks="first"))
    return [*steps, Step(fused_sum, "dst", alpha=1.0, blocks="later")]


def _mixed_precision_update(alpha_from: tuple[str, ...], beta: float) -> list[Step]:
    """With an eltwise, an f16 kernel's epilogue is f32, and its FMA is on `sum * alpha` instead."""
    first = (
        Step("fused_scale", "dst", 1.0, beta, "first", alpha_from)
        if beta != 0
        else Step("mul", alpha=1.0, blocks="first", alpha_from=alpha_from)
    )
    return [first, Step("fused_scale", "dst", 1.0, 1.0, "later", alpha_from)]


def _as_f16(value: float) -> float:
    with np.errstate(over="ignore", under="ignore"):
        return float(np.float16(value))
