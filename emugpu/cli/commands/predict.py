"""`emugpu predict`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from emugpu.cli.common import ImplOption, JsonOption, StrategyOption, VerboseOption, print_json
from emugpu.cli.model_options import TargetOption, plan_to_predict
from emugpu.cli.problem_options import PROBLEM_HELP, problem_spec, takes_problem_options
from emugpu.cli.whole_models import ModelOptions, is_model, predict_model
from emugpu.errors import InvalidProblem
from emugpu.reports.prediction_report import comparison_text, prediction_json, prediction_text
from emugpu.system import replacing
from emugpu.tools.performance import pictures

_MOST_SIZES = 4096
_DEFAULT_STEPS = 32


def _picture(flag: str, text: str) -> Any:
    return typer.Option(flag, metavar="FILE", help=f"{text} FILE is a .png, .svg or .pdf.")


def _count(least: int, text: str) -> Any:
    return typer.Option(min=least, max=2**24, metavar="N", help=text)


@takes_problem_options
def command(
    options: Mapping[str, str],
    problem: Annotated[
        str,
        typer.Argument(
            metavar="PROBLEM | MODEL",
            help=f"{PROBLEM_HELP} Or a language model's config.json, or its folder.",
        ),
    ],
    devices: Annotated[
        list[str] | None,
        typer.Option("--device", help="A preset or a device file [iris-xe-96]. Repeat to compare."),
    ] = None,
    target: TargetOption = None,
    impl: ImplOption = None,
    strategy: StrategyOption = None,
    sweep: Annotated[
        str | None,
        typer.Option(
            metavar="N=FIRST:LAST[:STEP]",
            help="Sweep a size, written as a capital letter in PROBLEM.",
        ),
    ] = None,
    roofline: Annotated[Path | None, _picture("--roofline", "Draw the roofline.")] = None,
    chart: Annotated[Path | None, _picture("--chart", "Draw the sweep's times.")] = None,
    tile_map: Annotated[
        Path | None, _picture("--tile-map", "Draw how the result is tiled.")
    ] = None,
    prompt: Annotated[int | None, _count(1, "MODEL: tokens in each prompt [512].")] = None,
    batch: Annotated[int | None, _count(1, "MODEL: how many sequences run together [1].")] = None,
    generate: Annotated[int | None, _count(0, "MODEL: tokens to generate [0].")] = None,
    quantize: Annotated[
        str | None,
        typer.Option(
            metavar="SCHEME", help="MODEL: quantize the linear layers, such as u4 or mxfp4."
        ),
    ] = None,
    group: Annotated[int | None, _count(1, "MODEL: how many weights share a scale.")] = None,
    memory_gb: Annotated[
        float | None,
        typer.Option(min=0.001, max=1e6, help="MODEL: the GPU's memory in GiB [its own]."),
    ] = None,
    download: Annotated[
        bool, typer.Option("--download", help="MODEL is a name on Hugging Face: fetch its config.")
    ] = False,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Predict the time of a problem or a language model.

    It also says what limits the time. Nothing is run.
    """
    names: list[str | None] = [*devices] if devices else [None]
    given = ModelOptions(prompt, batch, generate, quantize, group, memory_gb, download or None)
    if is_model(problem, given):
        others = {"target": target, "impl": impl, "strategy": strategy, "sweep": sweep}
        pictured = {"roofline": roofline, "chart": chart, "tile-map": tile_map}
        problem_only = {name: str(value) for name, value in (others | pictured).items() if value}
        return predict_model(problem, names, {**options, **problem_only}, given, as_json, verbose)
    for name, value in given._asdict().items():
        if value is not None:
            raise InvalidProblem(
                f"--{name.replace('_', '-')} is for a MODEL, and {problem!r} is no file"
            )
    letter, sizes = _read_sweep(sweep, problem) if sweep is not None else ("", range(0))
    texts = [problem.replace(letter, str(size)) for size in sizes] or [problem]
    specs = [problem_spec(text, options) for text in texts]
    series = [[plan_to_predict(x, name, target, impl, strategy) for x in specs] for name in names]
    plans = [plan for same_problem in zip(*series, strict=True) for plan in same_problem]
    if chart and not sizes:
        raise InvalidProblem("--chart draws a sweep; add one, such as --sweep N=64:2048")
    if tile_map and len(plans) > 1:
        raise InvalidProblem("--tile-map draws one problem on one device")

    drawings: tuple[tuple[Path | None, Callable[[], pictures.Figure]], ...] = (
        (roofline, lambda: pictures.roofline(series)),
        (chart, lambda: pictures.sweep_chart(series, sizes, letter)),
        (tile_map, lambda: pictures.tile_map(plans[0])),
    )
    with ExitStack() as files:
        for path, draw in drawings:
            if path is not None:
                format_ = pictures.picture_format(path)
                files.enter_context(replacing(path)).write(pictures.rendered(draw, format_))
    notes = [] if sizes else specs[0].notes
    if as_json:
        print_json({"predictions": [prediction_json(plan) for plan in plans], "notes": notes})
    elif len(plans) == 1:
        print(prediction_text(plans[0], notes, verbose))
    else:
        print(comparison_text(plans, notes, verbose))


def _read_sweep(sweep: str, problem: str) -> tuple[str, range]:
    match = re.fullmatch(r"([A-Z])=(\d{1,18}):(\d{1,18})(?::(\d{1,18}))?", sweep)
    if match is None:
        raise InvalidProblem(f"--sweep is {sweep!r}; expected a form such as N=64:2048:32")
    letter, first, last = match[1], int(match[2]), int(match[3])
    step = int(match[4] or max(1, (last - first) // (_DEFAULT_STEPS - 1)))
    if letter not in problem:
        raise InvalidProblem(f"{problem!r} has no {letter} to sweep; write it as in NxN:NxN")
    if not 0 < first <= last or step == 0:
        raise InvalidProblem(f"--sweep is {sweep!r}; expected 0 < FIRST <= LAST, and STEP above 0")
    sizes = range(first, last + 1, step)
    if len(sizes) > _MOST_SIZES:
        raise InvalidProblem(
            f"--sweep has {len(sizes):,} sizes; at most {_MOST_SIZES:,} are allowed"
        )
    return letter, sizes
