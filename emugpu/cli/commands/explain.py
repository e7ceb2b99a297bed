"""`emugpu explain`."""

from __future__ import annotations

from collections.abc import Mapping

from emugpu.cli.common import (
    BackendOption,
    DeviceOption,
    ImplOption,
    JsonOption,
    StrategyOption,
    VerboseOption,
    print_json,
)
from emugpu.cli.problem_options import ProblemArgument, problem_spec, takes_problem_options
from emugpu.reports.plan_report import plan_json, plan_text


@takes_problem_options
def command(
    options: Mapping[str, str],
    problem: ProblemArgument,
    device: DeviceOption = None,
    backend: BackendOption = None,
    impl: ImplOption = None,
    strategy: StrategyOption = None,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Say which kernel runs, how it sums, and how sure that is."""
    spec = problem_spec(problem, options)
    plan = spec.plan(device, backend, impl, strategy)
    if as_json:
        print_json(plan_json(plan) | {"notes": spec.notes})
    else:
        print(plan_text(plan, spec.notes, verbose))
