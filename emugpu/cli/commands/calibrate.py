"""`emugpu calibrate`."""

from __future__ import annotations

import itertools
import json
import os
import sys
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emugpu.cli.common import JsonOption, print_json, require_opencl
from emugpu.cli.progress import with_progress
from emugpu.devices.device import Device
from emugpu.devices.files import as_device, device_json
from emugpu.errors import InvalidProblem
from emugpu.formats.timings import Timing, read_timings, timings_text
from emugpu.quantities import rounded
from emugpu.reports.plan_report import aligned
from emugpu.system import import_extra, replacing
from emugpu.tools.performance.accuracy import Accuracy, Errors, samples_of
from emugpu.tools.performance.fit import LEAST_FITTED, LEAST_HELD_OUT, calibrate, split

if TYPE_CHECKING:
    from emugpu.backends.opencl.hardware import ClDevice

_SUITE_SIZE = 90


def command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The device file to write.")],
    device: Annotated[
        str | None,
        typer.Option(help="The preset or device file to start from [the OpenCL device's]."),
    ] = None,
    timings: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Fit to these timings, and measure nothing.")
    ] = None,
    held_out: Annotated[
        Path | None,
        typer.Option(
            metavar="CSV", help="Timings to check the fit on [a quarter of the problems]."
        ),
    ] = None,
    backend: Annotated[
        str | None, typer.Option(help="Where to measure: opencl or opencl:<index or name>.")
    ] = None,
    problems: Annotated[
        int | None,
        typer.Option(
            min=LEAST_FITTED + LEAST_HELD_OUT, max=1000, help=f"Problems to time [{_SUITE_SIZE}]."
        ),
    ] = None,
    save_timings: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Save the measured timings.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The new device's name.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Fit the time model to a GPU, and write its device file."""
    import_extra("scipy.optimize", "model")
    if timings and (backend or problems or save_timings):
        raise InvalidProblem("--backend, --problems and --save-timings do not go with --timings")
    if timings and held_out and os.path.realpath(timings) == os.path.realpath(held_out):
        raise InvalidProblem("--timings and --held-out name the same file; each needs its own")
    checks = None if held_out is None else read_timings(held_out)

    with replacing(output) as file:
        if timings is None:
            cl_device, start = _hardware(backend or "opencl", device)
        elif device is None:
            raise InvalidProblem("--timings needs --device: the preset or file of the GPU timed")
        else:
            start = as_device(device)
        hardware = cl_device.name.strip() if timings is None else start.name
        start = replace(start, name=name or start.name)
        if timings is None:
            measured = _measure(cl_device, start, problems or _SUITE_SIZE, save_timings)
        else:
            measured = read_timings(timings)
        samples = samples_of(measured, start)
        sets = split(samples) if checks is None else (samples, samples_of(checks, start))
        print(f"fitting {len(sets[0])} timings", file=sys.stderr)
        fitted, accuracy = calibrate(start, *sets, hardware)
        file.write(f"{json.dumps(device_json(fitted), indent=2)}\n".encode())
    _report(fitted, accuracy, output, as_json)


def _hardware(backend: str, device: str | None) -> tuple[ClDevice, Device]:
    from emugpu.backends.opencl.hardware import choose_device, identify

    cl_device = choose_device(require_opencl(backend))
    found = identify(cl_device)
    start = found if device is None else as_device(device)
    if start.arch != found.arch:
        raise InvalidProblem(
            f"{start.name} is {start.arch}, but the OpenCL device {found.name} is {found.arch}; "
            "leave out --device, or choose another --backend"
        )
    return cl_device, start


def _measure(cl_device: ClDevice, device: Device, count: int, keep: Path | None) -> list[Timing]:
    from emugpu.backends.opencl.session import own_session
    from emugpu.tools.performance import suite
    from emugpu.tools.performance.bench import Bench

    with ExitStack() as stack:
        file = None if keep is None else stack.enter_context(replacing(keep))
        bench = Bench(own_session(cl_device))
        largest = {
            x: suite.largest_multiply_adds(bench, device, x)
            for x in with_progress(suite.TYPES, "probing")
        }
        trials = suite.trials(
            list(itertools.islice(suite.draw_problems(0, largest), count)), device
        )
        measured = [
            replace(timing, seconds=bench.seconds(plan))
            for timing, plan in with_progress(trials, "timing")
        ]
        if file is not None:
            file.write(timings_text(measured).encode())
    return measured


def _report(device: Device, accuracy: Accuracy, output: Path, as_json: bool) -> None:
    if as_json:
        figures = {
            name: value._asdict() if isinstance(value, Errors) else value
            for name, value in accuracy._asdict().items()
        }
        print_json({"device": device_json(device), "held_out": figures})
        return

    def errors(of: Errors) -> str:
        return f"mean error {of.mean:.1%}, 9 in 10 within {of.p90:.1%}"

    constants = [
        f"{name} = {rounded(value)} ({device.provenance.get(name, 'assumed').partition(':')[0]})"
        for name, value in asdict(device.constants).items()
    ]
    rows = [
        ("device", device.name),
        *(("" if index else "constants", text) for index, text in enumerate(constants)),
        ("held out", f"{accuracy.problems} problems, {accuracy.timings} timings"),
        ("model", errors(accuracy.model)),
        ("roofline", errors(accuracy.roofline)),
    ]
    if accuracy.timings > accuracy.problems:
        speed = f"the model's top strategy reaches {accuracy.first_choice:.1%} of the best speed"
        rows.append(("ranking", f"{speed}; on that strategy, {errors(accuracy.chosen)}"))
    print(aligned([*rows, ("written", str(output))]))
