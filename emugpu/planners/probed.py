"""Problems for which a device file holds an order that was found on real hardware."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from emugpu.devices.device import Device
from emugpu.devices.orders import Cut, Key, MeasuredOrder, key_of, layout_of
from emugpu.devices.strategy import Strategy
from emugpu.planners.scaling import FACTOR_SCALES, is_late, scale_steps
from emugpu.planners.steps import finishing_steps
from emugpu.planners.tiles import library_tiles
from emugpu.plans.arithmetic import Arithmetic, Staging, Step
from emugpu.plans.dot import Dot, vector_dot
from emugpu.plans.evidence import Evidence
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Level, Reduction
from emugpu.plans.tiling import launched, with_forced_tiles
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem


def obstacles(problem: Problem, device: Device) -> Iterator[Obstacle]:
    attrs = problem.attrs
    if _order_for(problem, device) is None:
        yield Obstacle("the device file has no order for this problem", "probe it")
    elif attrs.src_zero_point or attrs.weights_zero_point or problem.window:
        yield Obstacle("the order is of a plain product", "drop the zero points")
    elif any(is_late(problem, name) for name in FACTOR_SCALES):
        yield Obstacle("the order was found without grouped scales", "drop the groups")


def plan(problem: Problem, device: Device, forced: Strategy | None) -> Plan:
    order = _order_for(problem, device)
    assert order is not None
    if forced is not None and forced.split_k is not None:
        order = replace(order, cuts=())
    arithmetic = arithmetic_of(order, problem)
    evidence = Evidence("measured")
    if problem.attrs.params() or problem.attrs.post_ops or problem.attrs.dropout:
        evidence = evidence.weakened("assumed", "only the product and its bias were probed")
    strategy = replace(library_tiles(problem, device), split="global" if order.cuts else "none")
    why = "the order that the device file has for this problem"
    own = Plan(problem, device, device, "probed", arithmetic, strategy, (), why, evidence=evidence)
    return with_forced_tiles(launched(own), forced)


def dot_of(order: MeasuredOrder) -> Dot:
    if order.adder is None or order.factors is None:
        return vector_dot(DType(order.accumulator))
    return Dot("matrix", DType(order.accumulator), (order.factors, order.factors), order.adder)


def arithmetic_of(order: MeasuredOrder, problem: Problem) -> Arithmetic:
    accumulator, dst = DType(order.accumulator), problem.dst.type
    steps = scale_steps(problem, FACTOR_SCALES)
    if order.bias == "after_rounding" and dst in (DType.F16, DType.BF16):
        steps.append(Step(f"round_{dst}"))
    if order.bias in ("last", "after_rounding"):
        steps.append(Step("add", "bias"))
    steps += finishing_steps(problem, fp8_through_f16=False)
    exact = accumulator == dst == DType.S32 and not steps
    if accumulator == DType.S32 and not exact:
        steps.insert(0, Step("from_s32"))
    rounding: Any = order.rounding
    return Arithmetic(
        dot_of(order),
        Reduction(order.k, tuple(map(level_of, order.cuts))),
        tuple(steps),
        start="bias" if order.bias == "first" else None,
        src=Staging(rounding=rounding),
        weights=Staging(rounding=rounding),
        stores_bits=exact,
    )


def level_of(cut: Cut) -> Level:
    stored_as = None if cut.stored_as == "f32" else DType(cut.stored_as)
    parts: Any = {"cuts": cut.at} if cut.at else {"parts": cut.parts, "chunk": cut.chunk}
    return Level(**parts, stored_as=stored_as, type=DType(cut.type))


def _order_for(problem: Problem, device: Device) -> MeasuredOrder | None:
    found, key = _indexed(device), key_of(problem)
    return found.get((key, layout_of(problem))) or found.get((key, "any"))


@lru_cache(maxsize=16)
def _indexed(device: Device) -> dict[tuple[Key, str], MeasuredOrder]:
    return {(order.key, order.layout): order for order in device.orders}
