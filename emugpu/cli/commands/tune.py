"""`emugpu tune`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Annotated

import typer

from emugpu.cli.common import (
    DeviceOption,
    ImplOption,
    JsonOption,
    StrategyOption,
    print_json,
    require_opencl,
)
from emugpu.cli.model_options import TargetOption, plan_to_predict
from emugpu.cli.problem_options import (
    ProblemArgument,
    ProblemSpec,
    problem_spec,
    takes_problem_options,
)
from emugpu.cli.progress import with_progress
from emugpu.devices.strategy import Strategy
from emugpu.errors import CheckFailed, InvalidProblem
from emugpu.planning.libraries import library_of
from emugpu.planning.prediction import predict
from emugpu.planning.strategy_names import strategy_name, tile_name
from emugpu.planning.tuning import FOUND, stock_tiles, with_found_tiles
from emugpu.plans.plan import Plan
from emugpu.quantities import duration
from emugpu.reports.plan_report import aligned
from emugpu.reports.prediction_report import cause_name, error_bar, prediction_json
from emugpu.reports.table import table

if TYPE_CHECKING:
    from emugpu.tools.performance.tune import Measured


@takes_problem_options
def command(
    options: Mapping[str, str],
    problem: ProblemArgument,
    device: DeviceOption = None,
    target: TargetOption = None,
    impl: ImplOption = None,
    strategy: StrategyOption = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Time the best few on OpenCL, and check their bits.")
    ] = False,
    top: Annotated[int, typer.Option(min=1, help="How many to measure.")] = 3,
    backend: Annotated[
        str | None, typer.Option(help="Where to measure: opencl or opencl:<index or name>.")
    ] = None,
    stock: Annotated[
        bool,
        typer.Option("--stock", help="Rank only the catalogue's strategies, without a search."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Rank a problem's tilings by time, keeping its bits.

    The candidates are the catalogue's strategies, and faster variants of them.
    """
    spec = problem_spec(problem, options)
    if backend is not None and not measure:
        raise InvalidProblem("--backend says where to measure; add --measure")
    usual: Plan
    if measure:
        if target is not None:
            raise InvalidProblem("with --measure the target is the OpenCL device; use --backend")
        backend = require_opencl(backend or "opencl")
        usual = spec.plan(device, backend, impl, strategy, to_run=True)
    else:
        usual = plan_to_predict(spec, device, target, impl, strategy)
    predict(usual)  # refuses run-time dims before any data is made
    plans = stock_tiles(usual) if stock else with_found_tiles(stock_tiles(usual))
    measured = {} if backend is None else _measure(spec, usual, plans, impl, backend, top)

    correct = {plan: result.seconds for plan, result in measured.items() if result.same_bits}
    best = min(correct, key=correct.__getitem__) if correct else None if measure else plans[0]
    if as_json:
        ranking = [
            prediction_json(plan)
            | {"fields": asdict(plan.strategy), "stock": plan.why != FOUND}
            | {"measured": measured[plan]._asdict() if plan in measured else None}
            for plan in plans
        ]
        chosen = best and strategy_name(best.strategy, best)
        report = {"default": prediction_json(usual), "best": chosen, "ranking": ranking}
        print_json(report | {"notes": spec.notes})
    else:
        _print_ranking(spec, usual, plans, measured, best)
    if wrong := [strategy_name(plan.strategy) for plan in measured if plan not in correct]:
        raise CheckFailed(f"the bits differ from the emulator's with {', '.join(wrong)}")


def _measure(
    spec: ProblemSpec, usual: Plan, plans: list[Plan], impl: str | None, backend: str, top: int
) -> dict[Plan, Measured]:
    """Time the `top` best plans on OpenCL.

    If there are several, one is always from the catalogue, since the model is less sure of new
    tiles.
    """
    from emugpu.tools.performance.tune import TileTrial

    emulated = spec.plan(usual.device, "emulator", impl, usual.requested, to_run=True)
    trial = TileTrial(emulated, backend, spec.random_arguments)
    chosen = plans[:top]
    if top > 1 and all(each.why == FOUND for each in chosen):
        chosen[-1] = next(each for each in plans if each.why != FOUND)
    return {each: trial.measure(each) for each in with_progress(chosen, "measuring")}


def _print_ranking(
    spec: ProblemSpec,
    usual: Plan,
    plans: list[Plan],
    measured: dict[Plan, Measured],
    best: Plan | None,
) -> None:
    default = f"{usual.impl} {strategy_name(usual.strategy)}, {duration(predict(usual).seconds)}"
    heading = [
        ("problem", str(usual.problem)),
        ("arithmetic", f"{usual.device.name}'s, with k blocks of {usual.arithmetic.block_k}"),
        ("target", f"{usual.target.name} ({error_bar(usual)})"),
        ("default", default),
    ]
    header = ["strategy", ">predicted", ">of peak", "limited by"]
    rows = []
    for plan in plans:
        prediction = predict(plan)
        times = [duration(prediction.seconds), f"{prediction.share_of_peak:.0%}"]
        name = (
            f"{tile_name(plan.strategy)} (new)"
            if plan.why == FOUND
            else strategy_name(plan.strategy)
        )
        rows.append([name, *times, cause_name(prediction.limit, plan.target)])
        if result := measured.get(plan):
            rows[-1] += [duration(result.seconds), "same" if result.same_bits else "DIFFER"]
        elif measured:
            rows[-1] += ["-", "-"]
    lines = table(header + ([">measured", "bits"] if measured else []), rows)
    print(aligned(spec.notes + heading), "", *lines, sep="\n")
    if best is None:
        return
    print()
    if best.target.arch != best.device.arch and library_of(best.device).has_stand_in_kernels:
        print(
            f"Pass device={best.target.name!r}; "
            f"the strategy's block_k keeps {best.device.name}'s bits."
        )
    print(f"best: {_constructor(best.strategy)}")


def _constructor(strategy: Strategy) -> str:
    values = ((field, getattr(strategy, field.name)) for field in fields(strategy))
    given = (f"{field.name}={value!r}" for field, value in values if value != field.default)
    return f"emugpu.Strategy({', '.join(given)})"
