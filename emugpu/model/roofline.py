"""The two coordinates of a roofline: a plan's operations, and the bytes that it must move."""

from __future__ import annotations

from emugpu.model.traffic import operand_bytes
from emugpu.plans.plan import Plan


def operations(plan: Plan) -> int:
    gemm = plan.gemm
    return 2 * gemm.m * gemm.n * gemm.k * gemm.batch


def least_bytes(plan: Plan) -> int:
    return sum(operand_bytes(plan).values())
