"""`emugpu trace`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from emugpu.cli.common import (
    DeviceOption,
    ImplOption,
    JsonOption,
    StrategyOption,
    VerboseOption,
    print_json,
)
from emugpu.cli.model_options import TargetOption, plan_to_predict
from emugpu.cli.problem_options import ProblemArgument, problem_spec, takes_problem_options
from emugpu.reports.plan_report import aligned
from emugpu.reports.prediction_report import prediction_json, prediction_text
from emugpu.reports.trace import trace_json
from emugpu.system import replacing


@takes_problem_options
def command(
    options: Mapping[str, str],
    problem: ProblemArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The JSON file to write.")],
    device: DeviceOption = None,
    target: TargetOption = None,
    impl: ImplOption = None,
    strategy: StrategyOption = None,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a predicted timeline of work-groups, for Perfetto."""
    spec = problem_spec(problem, options)
    plan = plan_to_predict(spec, device, target, impl, strategy)
    with replacing(output) as file:
        file.write(json.dumps(trace_json(plan), separators=(",", ":")).encode())
    if as_json:
        print_json({"trace": str(output), **prediction_json(plan), "notes": spec.notes})
    else:
        print(prediction_text(plan, spec.notes, verbose))
        print(aligned([("trace", f"written to {output}; open it in Perfetto")]))
