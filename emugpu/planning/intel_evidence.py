"""Notes on how well oneDNN's bits are known, which both of its releases use."""

from __future__ import annotations

from emugpu.devices.device import Device
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.evidence import Evidence

NOT_ON_INTEL = "nothing has run on an Intel GPU"


def modelled(device: Device, how: str) -> Evidence:
    """The evidence of a oneDNN kernel whose arithmetic was learnt in the way that `how` says."""
    if device.architecture.dialect == "intel":
        return Evidence("modelled", (how, NOT_ON_INTEL))
    note = "these are oneDNN 2.3's bits, which no vendor's library gives on this GPU"
    return Evidence("modelled", (note,))


def reference_evidence(device: Device) -> Evidence:
    return modelled(device, "the order of operations was read from oneDNN's reference kernel")


def dpas_notes(arithmetic: Arithmetic, device: Device) -> list[str]:
    """What is uncertain about the rounding of DPAS, if the arithmetic uses it."""
    formats = arithmetic.dot.factors
    if formats is None:
        return []
    if device.unit == "xe2" and formats[0] == "f16":
        return ["DPAS is fitted to results published for an Arc 140V; 1 sum in 100 may be off"]
    return [f"DPAS for {formats[0]} on {device.unit} is assumed to work as Xe2's does for f16"]
