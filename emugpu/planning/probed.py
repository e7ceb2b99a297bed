"""Planning a problem whose order of summation the probe recorded in the device file."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from emugpu.devices.device import Device
from emugpu.devices.orders import (
    AMONG_PARTITIONS,
    MeasuredOrder,
    OrderKey,
    SplitKLevel,
    is_dense,
    key_of,
    layout_of,
)
from emugpu.planning.cublas.shapes import is_aligned
from emugpu.planning.epilogue import finishing_steps
from emugpu.planning.generic_tiles import generic_tiles
from emugpu.planning.library import Library
from emugpu.planning.overrides import Overrides, SplitK
from emugpu.planning.scaling import INPUT_SCALES, given, is_grouped, scale_steps
from emugpu.planning.tiling import with_launches, with_overrides
from emugpu.plans.arithmetic import Arithmetic, Staging, Step
from emugpu.plans.dot import Dot, vector_dot
from emugpu.plans.evidence import Doubt, Evidence, EvidenceLevel
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Level, Reduction
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc


@dataclass(frozen=True)
class ProbedPlanner:
    library: Library

    def obstacles(self, problem: Problem, device: Device) -> Iterator[Obstacle]:
        attrs, order = problem.attrs, _order_for(problem, device)
        if order is None:
            yield Obstacle("the device file has no order for this problem", "probe it")
        elif attrs.src_zero_point or attrs.weights_zero_point or problem.window:
            yield Obstacle("the probed order is for a plain product", "drop the zero points")
        elif any(is_grouped(problem, name) for name in INPUT_SCALES):
            yield Obstacle("the order was found without grouped scales", "drop the groups")
        elif not _sums_in(order, attrs.accumulate):
            yield Obstacle(f"the order does not sum in {attrs.accumulate}", "drop accumulate")

    def plan(self, problem: Problem, device: Device, overrides: Overrides) -> Plan:
        order = _order_for(problem, device)
        assert order is not None
        evidence = Evidence("measured")
        for level, note in _doubts(order, problem, overrides.split_k):
            evidence = evidence.weakened(level, note)
        if overrides.split_k is not None:
            order = replace(order, cuts=())
        arithmetic = arithmetic_of(order, problem, self.library.saturates_fp8)
        tiles = replace(generic_tiles(problem, device), split="global" if order.cuts else "none")
        why = "the device file holds an order of summation for this problem"
        plan = Plan(
            problem, device, device, "probed", arithmetic, tiles, (), why, evidence=evidence
        )
        return with_overrides(with_launches(plan), overrides)


def dot_of(order: MeasuredOrder) -> Dot:
    accumulator = DType(order.accumulator)
    if order.adder is None or order.factors is None:
        is_wider = accumulator == DType.F16 and not _fits_format(order, "f16")
        return replace(vector_dot(accumulator), wider_factors=is_wider)
    formats = order.factors, order.factors
    return Dot("matrix", accumulator, formats, order.adder, not _fits_format(order, order.factors))


def arithmetic_of(order: MeasuredOrder, problem: Problem, saturates: bool = True) -> Arithmetic:
    accumulator, dst = DType(order.accumulator), problem.dst.type
    steps = scale_steps(problem, INPUT_SCALES)
    bias = _place_of_bias(order, problem)
    if bias == "after_rounding" and dst in (DType.F16, DType.BF16):
        steps.append(Step(f"round_{dst}"))
    if bias in ("last", "after_rounding"):
        steps.append(Step("add", "bias"))
    steps += finishing_steps(problem, fp8_store="saturate" if saturates else "round")
    exact = accumulator == dst == DType.S32 and not steps
    if accumulator == DType.S32 and not exact:
        steps.insert(0, Step("from_s32"))
    rounding: Any = order.rounding
    return Arithmetic(
        dot_of(order),
        Reduction(order.k, _levels(order, bias), first_tile=order.first_tile),
        tuple(steps),
        start="bias" if bias == "first" else None,
        src=Staging(rounding=rounding),
        weights=Staging(rounding=rounding),
        stores_bits=exact,
    )


def _levels(order: MeasuredOrder, bias: str) -> tuple[Level, ...]:
    levels = [level_of(cut) for cut in order.cuts]
    if bias == "in_first_partition":
        levels.insert(1, Level(parts=1, onto="bias"))
    elif bias == "after_first_partition":
        levels[0] = replace(levels[0], onto="bias")
    return tuple(levels)


def level_of(cut: SplitKLevel) -> Level:
    stored_as = None if cut.stored_as == "f32" else DType(cut.stored_as)
    parts: Any = {"cuts": cut.at} if cut.at else {"parts": cut.parts, "chunk": cut.chunk}
    parts |= {"buffers": cut.buffers, "last_leads": cut.last_leads}
    return Level(**parts, stored_as=stored_as, type=DType(cut.type))


def _fits_format(order: MeasuredOrder, format_: str) -> bool:
    """Whether every input is exactly a value of `format_` once it has been converted."""
    if format_ in ("tf32", order.rounding):
        return True
    return order.rounding == "f32" and all(
        stored == format_ or (DType(stored).bits <= 8 and format_ in ("f16", "bf16"))
        for stored in (order.src, order.weights)
    )


def _place_of_bias(order: MeasuredOrder, problem: Problem) -> str:
    """When the bias is added. It must be last if the sum is scaled, or is an integer."""
    if order.bias not in ("first", *AMONG_PARTITIONS):
        return order.bias
    if problem.bias is None:
        return "none"
    is_scaled = any(given(problem, name) for name in INPUT_SCALES)
    loses_fraction = order.accumulator == "s32" and problem.bias.type.is_float
    lacks_partitions = order.bias in AMONG_PARTITIONS and not order.cuts
    return "last" if is_scaled or loses_fraction or lacks_partitions else order.bias


def _sums_in(order: MeasuredOrder, accumulate: str | None) -> bool:
    """Whether the order satisfies `accumulate`. Its other values are part of the order's key."""
    if accumulate == "s32":
        has_floats = DType(order.src).is_float or DType(order.weights).is_float
        return has_floats or order.accumulator == "s32"
    if accumulate != "f32":
        return True
    types = {order.accumulator, *(x for cut in order.cuts for x in (cut.type, cut.stored_as))}
    keeps_bits = order.adder is None or order.adder.result_bits == 23
    # Some fp8 units have no full-precision sum, so promoting partial sums to f32 is their best.
    promotes = order.factors in ("f8_e4m3", "f8_e5m2") and bool(order.cuts)
    return types == {"f32"} and (keeps_bits or promotes)


def _doubts(order: MeasuredOrder, problem: Problem, split_k: SplitK | None) -> Iterator[Doubt]:
    """Differences from the probed call that may make the library choose another kernel."""
    attrs, bias = problem.attrs, problem.bias
    if attrs.params() or attrs.post_ops or attrs.dropout or attrs.rounding:
        yield "assumed", "only the product and its bias were probed"
    if bias is not None and (bias.type != order.src or not _is_row(bias, order.n)):
        yield "predicted", f"only a bias of {order.src} with a value for each column was probed"
    if order.layout == "any" and layout_of(problem) != "k-":
        yield "predicted", "the order names no layout, so only row-major operands count as probed"
    if not is_dense(problem):
        # Libraries have other kernels for rows that are not multiples of 16 bytes.
        # `is_aligned` does not look at weights of another type than src's.
        keeps_kernel = is_aligned(problem) and order.src == order.weights
        level: EvidenceLevel = "predicted" if keeps_kernel else "assumed"
        yield level, "only dense operands and a row-major result were probed"
    if split_k is not None and (order.cuts or split_k.parts > 1):
        yield "assumed", "the strategy's split-K replaces the one that was probed"


def _is_row(bias: TensorDesc, columns: int) -> bool:
    return bias.shape[-1] == math.prod(bias.shape) == columns


def _order_for(problem: Problem, device: Device) -> MeasuredOrder | None:
    found, key = _indexed(device), key_of(problem)
    return found.get((key, layout_of(problem))) or found.get((key, "any"))


@lru_cache(maxsize=16)
def _indexed(device: Device) -> dict[tuple[OrderKey, str], MeasuredOrder]:
    return {(order.key, order.layout): order for order in device.orders}
