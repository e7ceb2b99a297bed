"""`emugpu benchdnn`."""

from __future__ import annotations

import math
import sys
import time
from contextlib import ExitStack
from typing import Annotated

import typer

from emugpu.cli.common import BackendOption, DeviceOption, JsonOption, StrategyOption
from emugpu.errors import InvalidProblem

CONTEXT_SETTINGS = {"ignore_unknown_options": True}

_MOST_JOBS = 256


def command(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="ARGUMENT",
            help="benchdnn's arguments, such as --matmul --dt=f16,bf16 --batch=FILE 10x30:30x20.",
        ),
    ],
    device: DeviceOption = None,
    backend: BackendOption = None,
    strategy: StrategyOption = None,
    ignore_skip_impl: Annotated[
        bool,
        typer.Option("--ignore-skip-impl", help="Also run the cases that --skip-impl excludes."),
    ] = False,
    max_macs: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="N", help="Skip cases of more than N multiply-adds, such as 1e8."
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, max=_MOST_JOBS, metavar="N", help="Start N local Dask workers."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run benchdnn's matmul cases and batch files.

    benchdnn is oneDNN's test driver. The spellings of v2.3 to v3.13 are understood.
    """
    from emugpu.api.options import resolve_options
    from emugpu.api.plans import check_options
    from emugpu.formats.benchdnn.script import Script
    from emugpu.tools.benchdnn import cluster
    from emugpu.tools.benchdnn.report import JsonReport, TextReport
    from emugpu.tools.benchdnn.runner import Setup, run_job

    started = time.perf_counter()
    if jobs is not None and scheduler is not None:
        raise InvalidProblem("--jobs starts a cluster and --scheduler joins one; give only one")
    script = Script(arguments)
    if not script.size:
        raise InvalidProblem(
            "there is no problem to run; give one, such as 10x30:30x20, or --batch=FILE"
        )
    if script.trailing is not None:
        print(f"warning: {script.trailing.error('no problem follows it')}", file=sys.stderr)
    options = resolve_options({}, device, backend)._replace(strategy=strategy or None)
    if scheduler is None or not options.backend.startswith("opencl"):
        # A back end that cannot work is bad usage, not a failure of every case.
        check_options(options)
    setup = Setup(options, script.v2, ignore_skip_impl, math.inf if max_macs is None else max_macs)

    with ExitStack() as stack:
        if scheduler is not None:
            client = stack.enter_context(cluster.joined_cluster(scheduler))
            outcomes = cluster.run_on(client, script, setup)
        elif jobs is not None:
            client = stack.enter_context(cluster.local_cluster(jobs))
            outcomes = cluster.run_on(client, script, setup)
        else:
            outcomes = ((job, run_job(job, setup)) for job in script)
        report = (JsonReport if as_json else TextReport)(script.v2)
        for job, outcome in outcomes:
            report.add(job, outcome)
    report.finish(time.perf_counter() - started)
    if report.counts["failed"]:
        raise typer.Exit(1)
