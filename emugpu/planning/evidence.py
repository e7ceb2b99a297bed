"""What is known of a plan's bits, where that does not depend on the planner."""

from __future__ import annotations

from dataclasses import replace

from emugpu.devices.architecture import CUBLAS
from emugpu.devices.device import Device
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.evidence import Evidence, EvidenceLevel
from emugpu.plans.plan import Plan

NOT_ON_INTEL = "nothing has run on an Intel GPU"

_APPROXIMATE_STEPS = {
    *("exp", "log", "tanh", "pow", "elu", "logistic", "swish", "soft_relu", "logsigmoid", "mish"),
    *("gelu_tanh", "gelu_erf"),
}


def with_evidence(plan: Plan) -> Plan:
    """The plan with its evidence complete. Planners that say nothing get their library's usual."""
    evidence = plan.evidence if plan.evidence != Evidence() else _usual(plan)
    if functions := sorted({step.op for step in plan.arithmetic.steps} & _APPROXIMATE_STEPS):
        note = f"{', '.join(functions)}: the GPU's own function may differ in its last bits"
        evidence = evidence.weakened("modelled", note)
    requested = plan.requested
    if requested is not None and (requested.split_k or 1) > 1:
        note = "k is split as the strategy says, which need not be the library's choice"
        evidence = evidence.weakened(evidence.level, note)
    return replace(plan, evidence=evidence)


def device_evidence(device: Device) -> EvidenceLevel:
    """The best level that the device's own plans have."""
    if device.library != CUBLAS:
        return "modelled"
    return "measured" if device.unit == "hopper" else "published"


def unit_notes(arithmetic: Arithmetic, device: Device) -> list[str]:
    """What is uncertain about an Intel matrix unit's arithmetic."""
    factors = arithmetic.dot.factors
    if factors is None:
        return []
    if device.unit == "xe2" and factors[0] == "f16":
        return ["DPAS is fitted to results published for an Arc 140V; 1 sum in 100 may be off"]
    return [f"DPAS for {factors[0]} on {device.unit} is assumed to work as Xe2's does for f16"]


def _usual(plan: Plan) -> Evidence:
    device = plan.device
    if device.library == CUBLAS:
        return Evidence("assumed", ("cuBLAS has no such product, so a reference computes it",))
    if device.architecture.dialect != "intel":
        note = "these are oneDNN 2.3's bits, which no vendor's library gives on this GPU"
        return Evidence("modelled", (note,))
    how = (
        "oneDNN's machine code was run in a software model of the instruction set"
        if plan.impl == "nocopy"
        else "the order of operations was read from oneDNN's reference kernel"
    )
    return Evidence("modelled", (how, NOT_ON_INTEL))
