"""`emugpu explain`."""

from __future__ import annotations

from emugpu.cli.common import (
    BackendOption,
    DeviceOption,
    ImplOption,
    JsonOption,
    StrategyOption,
    print_json,
)
from emugpu.cli.problem_options import ProblemSpec, takes_problem
from emugpu.reports.plan_report import aligned, plan_json


@takes_problem
def command(
    spec: ProblemSpec,
    device: DeviceOption = None,
    backend: BackendOption = None,
    impl: ImplOption = None,
    strategy: StrategyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the implementation, strategy, launches, declines and hazards."""
    plan = spec.plan(device, backend, impl, strategy)
    if as_json:
        print_json(plan_json(plan) | {"notes": spec.notes})
    else:
        print(*filter(None, [aligned(spec.notes), plan]), sep="\n")
