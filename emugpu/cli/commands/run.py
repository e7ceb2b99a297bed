"""`emugpu run`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import ExitStack, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import emugpu
from emugpu.api.describe import describe
from emugpu.api.operands import converted
from emugpu.api.options import resolve_options
from emugpu.api.plans import public_plan
from emugpu.api.request import collect
from emugpu.cli.common import (
    BackendOption,
    DeviceOption,
    ImplOption,
    JsonOption,
    StrategyOption,
    VerboseOption,
    print_json,
)
from emugpu.cli.problem_options import (
    MODE_OPTIONS,
    PROBLEM_HELP,
    mode_keywords,
    problem_spec,
    takes_problem_options,
)
from emugpu.errors import InvalidProblem
from emugpu.formats.npy import read_npy, write_npy
from emugpu.model.roofline import operations
from emugpu.problem.dtypes import DType, as_dtype, types_by_numpy
from emugpu.quantities import duration, flop_rate
from emugpu.reports.plan_report import aligned, answer_first, plan_json, plan_rows
from emugpu.reports.plan_summary import certainty_sentence, kernel_sentence
from emugpu.system import replacing
from emugpu.tools.run import TimedRun, run_plan


@takes_problem_options
def command(
    options: Mapping[str, str],
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="A.npy B.npy | PROBLEM",
            help=f"Two files, or a problem to run on random data. {PROBLEM_HELP}",
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the result as a .npy file.")
    ] = None,
    device: DeviceOption = None,
    backend: BackendOption = None,
    impl: ImplOption = None,
    strategy: StrategyOption = None,
    check: Annotated[
        bool,
        typer.Option("--check", help="Simulate each GPU thread, and check its memory accesses."),
    ] = False,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Multiply with a GPU's arithmetic, and report the error."""
    notes: list[tuple[str, str]] = []
    if len(inputs) == 2:
        src, weights, keywords = _read_operands(inputs, options)
        choices = resolve_options({}, device, backend, impl)._replace(strategy=strategy or None)
        plan = public_plan(describe(collect(src, weights, **keywords)[0]), choices)
    elif len(inputs) == 1 and not inputs[0].endswith(".npy"):
        spec = problem_spec(inputs[0], options)
        plan, notes = spec.plan(device, backend, impl, strategy, to_run=True), spec.notes
        src, weights, keywords = spec.random_arguments()
    else:
        raise InvalidProblem(f"expected two .npy files or one problem, not {' '.join(inputs)}")

    with ExitStack() as stack:
        file = output and stack.enter_context(replacing(output))
        if as_json:  # EMUGPU_VERBOSE prints to standard output
            stack.enter_context(redirect_stdout(sys.stderr))
        outcome = run_plan(plan, src, weights, keywords, check)
        if file:
            write_npy(file, outcome.result)

    if as_json:
        print_json(plan_json(plan) | _outcome_json(outcome, output))
    else:
        rows = [*_outcome_rows(outcome), ("kernel", kernel_sentence(plan))]
        rows += [("", certainty_sentence(plan)), *notes, *plan_rows(plan, verbose)]
        print(answer_first(_answer(plan, outcome, output), aligned(rows)))


def _read_operands(
    paths: list[str], options: Mapping[str, str]
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    for name in options.keys() - {"dt", *MODE_OPTIONS}:
        raise InvalidProblem(f"--{name} describes a PROBLEM; files take only --dt and the modes")
    types: list[DType | None] = [None] * 3
    if "dt" in options:
        types = [as_dtype(name, "--dt") for name in options["dt"].split(":")]
        if len(types) not in (1, 3):
            raise InvalidProblem(f"--dt is {options['dt']}; expected one type, or SRC:WEI:DST")
        types *= 3 // len(types)
    src, weights = (_read_as(path, type_) for path, type_ in zip(paths, types, strict=False))
    return src, weights, {"dtype": types[2]} | mode_keywords(options)


def _read_as(path: str, type_: DType | None) -> np.ndarray:
    array = read_npy(Path(path), type_)
    if type_ is not None:
        return converted(array, path, type_)
    if array.dtype not in types_by_numpy():
        raise InvalidProblem(
            f"{path} holds {array.dtype}; expected one of {', '.join(DType)}. "
            "Pass --dt f32 to convert it, or save it after .astype(numpy.float32)"
        )
    return array


def _outcome_json(outcome: TimedRun, output: Path | None) -> dict[str, Any]:
    return {
        "seconds": outcome.seconds,
        "ran_on": outcome.ran_on,
        "error": outcome.error._asdict(),
        "overflowed": outcome.overflowed,
        "counts": outcome.counts and asdict(outcome.counts),
        "output": output and str(output),
    }


def _answer(plan: emugpu.Plan, outcome: TimedRun, output: Path | None) -> list[str]:
    error = outcome.error
    computed = f"Computed {plan.problem} with {plan.device.name}'s arithmetic"
    saved = f", and saved it to {output}" if output else ""
    if outcome.overflowed:
        accuracy = "The result OVERFLOWED."
    elif error.max_abs:
        accuracy = f"The relative error against float64 is {error.relative:.3g}."
    else:
        accuracy = "It has no error against float64."
    rate = flop_rate(1e-9 * operations(plan) / outcome.seconds)
    time = f"It took {duration(outcome.seconds)} ({rate}) on {outcome.ran_on}."
    return [f"{computed}{saved}.", f"{accuracy} {time}"]


def _outcome_rows(outcome: TimedRun) -> list[tuple[str, str]]:
    rows, error = [], outcome.error
    if error.max_abs:
        true = f"where the true value is {error.expected:.9g}"
        worst = f"{error.got:.9g} at {list(error.where)}, {true}"
        if outcome.overflowed:
            rows.append(("overflow", worst))
        else:
            rows.append(("worst error", f"{error.max_abs:.3g}: the result has {worst}"))
    if outcome.counts:
        rows.append(("checked", "no fault found"))
        for name, count in asdict(outcome.counts).items():
            noun = name.replace("slm", "local-memory").replace("_", " ")
            rows.append(("", f"{count:>15,} {noun}"))
    return rows
