"""`emugpu replay`."""

from __future__ import annotations

import json
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from emugpu.api.options import resolve_options
from emugpu.api.plans import check_options
from emugpu.cli.common import (
    BackendOption,
    DeviceOption,
    ImplOption,
    JsonOption,
    StrategyOption,
    print_json,
)
from emugpu.devices.files import as_device, device_json
from emugpu.errors import InvalidProblem
from emugpu.formats.text import lines_of
from emugpu.system import import_extra, replacing


def command(
    log: Annotated[
        str, typer.Argument(metavar="LOG", help="The output of ONEDNN_VERBOSE=1, or - for a pipe.")
    ] = "-",
    device: DeviceOption = None,
    backend: BackendOption = None,
    impl: ImplOption = None,
    strategy: StrategyOption = None,
    run: Annotated[
        bool, typer.Option("--run", help="Run each distinct problem on random data.")
    ] = False,
    batch: Annotated[
        Path | None, typer.Option("--batch", help="Write the problems as a benchdnn batch file.")
    ] = None,
    logged_on: Annotated[
        str | None,
        typer.Option(
            metavar="DEVICE", help="The GPU that wrote the log: scale its times to --device."
        ),
    ] = None,
    calibrate: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Fit the time model to the log, and write a device file."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Predict the time of the matmuls in a oneDNN verbose log."""
    from emugpu.tools.replay.calibration import calibrated
    from emugpu.tools.replay.report import batch_lines, build_report
    from emugpu.tools.replay.tally import tally_log
    from emugpu.tools.replay.text import report_text

    options = resolve_options({}, device or logged_on, backend, impl)._replace(
        strategy=strategy or None
    )
    check_options(options)  # fail before piped input is consumed
    source_gpu = None if logged_on is None else as_device(logged_on)
    if calibrate is not None:
        import_extra("scipy.optimize", "model")
        if device is None and logged_on is None:
            raise InvalidProblem("--calibrate needs the GPU that wrote the log: add --logged-on")
    if log == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise InvalidProblem("name a log, or pipe one in")

    name = "the pipe" if log == "-" else log
    with ExitStack() as stack:
        source = sys.stdin.buffer if log == "-" else stack.enter_context(open(log, "rb"))
        target = None if batch is None else stack.enter_context(replacing(batch))
        device_file = None if calibrate is None else stack.enter_context(replacing(calibrate))
        tally = tally_log(lines_of(source, log))
        if not tally.records:
            raise InvalidProblem(
                f"{name} has no oneDNN verbose line; "
                "expected the output of a program run with ONEDNN_VERBOSE=1"
            )
        if source_gpu is not None and not any(x.gpu_calls for x in tally.problems.values()):
            raise InvalidProblem(
                f"--logged-on scales a GPU's times, and {name} has none for a product; "
                "leave it out for predictions alone"
            )
        stack.enter_context(redirect_stdout(sys.stderr))  # EMUGPU_VERBOSE prints to stdout
        fit = {}
        if device_file is not None:
            start = source_gpu or as_device(options.device)
            own = options._replace(device=start, impl=None, strategy=None)
            fitted, accuracy = calibrated(tally, own, name)
            device_file.write(f"{json.dumps(device_json(fitted), indent=2)}\n".encode())
            errors = {"held_out": accuracy.problems, "mean_error": accuracy.model.mean}
            fit = {"calibration": {"file": str(calibrate), **errors}}
            if as_device(options.device) == start:
                options, source_gpu = options._replace(device=fitted), None
        report = build_report(tally, options, run, source_gpu) | fit
        if target is not None:
            lines = list(batch_lines(tally))
            target.write("".join(f"{text}\n" for _, text in lines).encode())
            cases = sum(is_case for is_case, _ in lines)
            written = f"{batch}: {cases} cases, and {len(lines) - cases} left out as comments"
    if batch is not None:
        print(written, file=sys.stderr)
    if as_json:
        print_json(report)
    else:
        print(report_text(report))
