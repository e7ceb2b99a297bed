"""The --target option, for the commands that predict a time."""

from __future__ import annotations

from typing import Annotated

import typer

from emugpu.cli.problem_options import ProblemSpec
from emugpu.devices.files import as_device, own_kernels_preset
from emugpu.planning.retarget import as_run_on
from emugpu.plans.plan import Plan

TargetOption = Annotated[
    str | None,
    typer.Option("--target", help="Keep --device's arithmetic, but tile and time it for this GPU."),
]


def plan_to_predict(
    spec: ProblemSpec,
    device: str | None,
    target: str | None,
    impl: str | None,
    strategy: str | None = None,
) -> Plan:
    """The device's own plan. With `target`, the same arithmetic is retiled for that other GPU."""
    if target is None:
        return spec.plan(device, "emulator", impl, strategy)
    target = own_kernels_preset(target) or target
    return as_run_on(spec.plan(device, "emulator", impl), as_device(target), strategy)
