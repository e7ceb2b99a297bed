"""What the commands of the time model share."""

from __future__ import annotations

from typing import Annotated

import typer

from emugpu.cli.common import StrategyOption as StrategyOption
from emugpu.cli.problem_options import ProblemSpec
from emugpu.devices.architecture import ONEDNN_2
from emugpu.devices.files import as_device, presets
from emugpu.plans.plan import Plan
from emugpu.tools.performance.choice import as_run_on

TargetOption = Annotated[
    str | None,
    typer.Option("--target", help="Time the device's arithmetic on this other GPU's tiles."),
]


def plan_to_predict(
    spec: ProblemSpec,
    device: str | None,
    target: str | None,
    impl: str | None,
    strategy: str | None = None,
) -> Plan:
    """The device's own plan, or with `target` its arithmetic on that other GPU's tiles."""
    if target is None:
        return spec.plan(device, "emulator", impl, strategy)
    # The OpenCL back end has kernels of its own, which this preset of the GPU is calibrated for.
    if (own_kernels := f"{target}+{ONEDNN_2}") in presets():
        target = own_kernels
    return as_run_on(spec.plan(device, "emulator", impl), as_device(target), strategy)
