"""The plain roofline: peak rate and rated bandwidth, with every operand moved once."""

from __future__ import annotations

from emugpu.devices.catalogue import family_of
from emugpu.model.timing import multiply_adds_per_cycle
from emugpu.model.traffic import operand_bytes
from emugpu.plans.plan import Plan


def peak_gflops(plan: Plan) -> float:
    family = family_of(plan.arithmetic.accumulator)
    return 2e-3 * multiply_adds_per_cycle(plan.target, family) * plan.target.clock_mhz


def operations(plan: Plan) -> int:
    gemm = plan.gemm
    return 2 * gemm.m * gemm.n * gemm.k * gemm.batch


def least_bytes(plan: Plan) -> int:
    return sum(operand_bytes(plan).values())


def roofline_seconds(plan: Plan) -> float:
    moving = least_bytes(plan) / plan.target.memory_gbs
    return 1e-9 * max(operations(plan) / peak_gflops(plan), moving)
