"""What the commands of the time model share."""

from __future__ import annotations

from typing import Annotated

import typer

from emugpu.cli.problem_options import ProblemSpec
from emugpu.devices.files import as_device
from emugpu.plans.plan import Plan
from emugpu.tools.performance.choice import as_run_on

TargetOption = Annotated[
    str | None,
    typer.Option("--target", help="Time the device's arithmetic on this other GPU's tiles."),
]
StrategyOption = Annotated[
    str | None,
    typer.Option("--strategy", metavar="NAME", help="Use these tiles, named as tune lists them."),
]


def plan_to_predict(
    spec: ProblemSpec,
    device: str | None,
    target: str | None,
    impl: str | None,
    strategy: str | None = None,
) -> Plan:
    plan = spec.plan(device=device, backend="emulator", impl=impl)
    return as_run_on(plan, plan.device if target is None else as_device(target), strategy)
