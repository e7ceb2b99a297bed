"""The plain roofline: peak rate and rated bandwidth, with every operand moved once."""

from __future__ import annotations

from emugpu.devices.architecture import ONEDNN_2
from emugpu.devices.catalogue import family_of as vector_family
from emugpu.model.traffic import operand_bytes
from emugpu.planning.onednn3.catalogue import catalogue
from emugpu.plans.limits import family_of
from emugpu.plans.plan import Plan


def multiply_adds_per_eu(plan: Plan) -> int:
    """The peak in a cycle: the matrix unit's, if the kernel would use it."""
    device, dot = plan.target, plan.arithmetic.dot
    vector = device.architecture.multiply_adds_per_cycle[vector_family(dot.accumulator)]
    row = plan.strategy.catalogue_id
    if device.unit == "none" or dot.kind == "fma":
        return vector
    if device.library != ONEDNN_2 and row is not None and not catalogue()[row].systolic:
        return vector
    return device.architecture.matrix_rates.get(family_of(dot), vector)


def peak_gflops(plan: Plan) -> float:
    return 2e-3 * multiply_adds_per_eu(plan) * plan.target.eu_count * plan.target.clock_mhz


def operations(plan: Plan) -> int:
    gemm = plan.gemm
    return 2 * gemm.m * gemm.n * gemm.k * gemm.batch


def least_bytes(plan: Plan) -> int:
    return sum(operand_bytes(plan).values())


def roofline_seconds(plan: Plan) -> float:
    moving = least_bytes(plan) / plan.target.memory_gbs
    return 1e-9 * max(operations(plan) / peak_gflops(plan), moving)
