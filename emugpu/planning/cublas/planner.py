"""cuBLAS's plan: its arithmetic, its split of k, and how well both are known."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.planning.cublas.arithmetic import arithmetic_of, factors_of
from emugpu.planning.cublas.evidence import evidence_of
from emugpu.planning.cublas.splits import Split, default_split
from emugpu.planning.cublas.tiles import likely_tiles
from emugpu.planning.scaling import FACTOR_SCALES, group_along_k, zero_point_obstacles
from emugpu.plans.limits import family_of
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.plans.tiling import launched, with_forced_tiles, with_split
from emugpu.problem.dtypes import FP8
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
    if forced is not None and forced.split_k is not None:
        split = Split(1, None, "the strategy's split")
    else:
        split = default_split(problem, device, factors)
    parts = (forced and forced.split_k) or split.parts
    arithmetic = arithmetic_of(problem, device, factors, parts > 1)
    strategy = likely_tiles(problem, device, family_of(arithmetic.dot), parts)
    own = launched(Plan(problem, device, device, "cublas", arithmetic, strategy, (), split.why))
    if split.parts > 1:
        own = with_split(own, Strategy(split_k=split.parts, split_chunk=split.chunk))
    evidence = evidence_of(replace(own, requested=forced), factors, split)
    return with_forced_tiles(replace(own, evidence=evidence), forced)
