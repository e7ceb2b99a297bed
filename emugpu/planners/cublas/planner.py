"""cuBLAS's plan: its arithmetic, its split of k, and how well both are known."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.planners.cublas.arithmetic import FP8, Factors, arithmetic_of, factors_of
from emugpu.planners.cublas.splits import Split, default_split
from emugpu.planners.scaling import FACTOR_SCALES, group_along_k, zero_point_obstacles
from emugpu.planners.tiles import library_tiles
from emugpu.plans.evidence import Evidence
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.plans.tiling import launched, with_forced_tiles, with_split
from emugpu.problem.problem import Problem

_LEAST_GROUP = 16


def obstacles(problem: Problem, device: Device) -> Iterator[Obstacle]:
    factors = factors_of(problem, device)
    yield from zero_point_obstacles(problem)
    if factors is None:
        yield Obstacle(
            f"it has no product of {problem.src.type} by {problem.weights.type}",
            "give src and the weights one type, or make the weights the narrower",
        )
    elif factors.src in (*FP8, "int8") and any(
        group_along_k(problem, name) % _LEAST_GROUP for name in FACTOR_SCALES
    ):
        yield Obstacle(
            f"a scale changes along k within {_LEAST_GROUP} terms",
            f"use groups that are multiples of {_LEAST_GROUP}",
        )


def plan(problem: Problem, device: Device, forced: Strategy | None) -> Plan:
    factors = factors_of(problem, device)
    assert factors is not None
    arithmetic = arithmetic_of(problem, device, factors)
    if forced is not None and forced.split_k is not None:
        split = Split(1, None, "the strategy's split")
    else:
        split = default_split(problem, device, factors)
    strategy = library_tiles(problem, device)
    own = launched(Plan(problem, device, device, "cublas", arithmetic, strategy, (), split.why))
    if split.parts > 1:
        own = with_split(own, Strategy(split_k=split.parts, split_chunk=split.chunk))
    return with_forced_tiles(replace(own, evidence=_evidence(own, factors, split)), forced)


def _evidence(plan: Plan, factors: Factors, split: Split) -> Evidence:
    evidence = Evidence("measured" if plan.device.unit == "hopper" else "published")
    return evidence.weakened(evidence.level, split.doubt) if split.doubt else evidence
