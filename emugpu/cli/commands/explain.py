"""`emugpu explain`."""

from __future__ import annotations

from emugpu.cli.common import (
    BackendOption,
    DeviceOption,
    ImplOption,
    JsonOption,
    StrategyOption,
    VerboseOption,
    print_json,
)
from emugpu.cli.problem_options import ProblemSpec, takes_problem
from emugpu.reports.plan_report import plan_json, plan_text


@takes_problem
def command(
    spec: ProblemSpec,
    device: DeviceOption = None,
    backend: BackendOption = None,
    impl: ImplOption = None,
    strategy: StrategyOption = None,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Say which kernel the GPU's library runs, how it sums, and how sure that is."""
    plan = spec.plan(device, backend, impl, strategy)
    if as_json:
        print_json(plan_json(plan) | {"notes": spec.notes})
    else:
        print(plan_text(plan, spec.notes, verbose))
