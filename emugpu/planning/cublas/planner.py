"""cuBLAS's plan: its arithmetic, its split-K, and how well both are known."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from emugpu.devices.device import Device
from emugpu.planning.cublas.arithmetic import arithmetic_of, input_formats
from emugpu.planning.cublas.evidence import evidence_of
from emugpu.planning.cublas.split_k import SplitChoice, default_split
from emugpu.planning.cublas.tiles import likely_tiles
from emugpu.planning.overrides import Overrides, SplitK
from emugpu.planning.scaling import INPUT_SCALES, zero_point_obstacles
from emugpu.planning.tiling import with_launches, with_overrides, with_split_k
from emugpu.plans.limits import input_family
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import FP8
from emugpu.problem.problem import Problem

_LEAST_GROUP = 16


def obstacles(problem: Problem, device: Device) -> Iterator[Obstacle]:
    formats = input_formats(problem, device)
    yield from zero_point_obstacles(problem)
    if formats is None:
        yield Obstacle(
            f"it has no product of {problem.src.type} by {problem.weights.type}",
            "give src and the weights one type, or make the weights the narrower",
        )
    elif formats.src in (*FP8, "int8") and any(
        problem.attrs.group_along_k(name) % _LEAST_GROUP for name in INPUT_SCALES
    ):
        yield Obstacle(
            f"a scale changes along k within {_LEAST_GROUP} elements",
            f"use groups that are multiples of {_LEAST_GROUP}",
        )


def plan(problem: Problem, device: Device, overrides: Overrides) -> Plan:
    formats = input_formats(problem, device)
    assert formats is not None
    if overrides.split_k is not None:
        split = SplitChoice(1, None, "the strategy gives the split-K")
    else:
        split = default_split(problem, device, formats)
    parts = (overrides.split_k or split).parts
    arithmetic = arithmetic_of(problem, device, formats, parts > 1)
    strategy = likely_tiles(problem, device, input_family(arithmetic.dot), parts)
    own = with_launches(
        Plan(problem, device, device, "cublas", arithmetic, strategy, (), split.why)
    )
    if split.parts > 1:
        own = with_split_k(own, SplitK(split.parts, split.chunk))
    evidence = evidence_of(
        own, formats, split, split_k_off=overrides.split_k is not None and parts == 1
    )
    return with_overrides(replace(own, evidence=evidence), overrides)
