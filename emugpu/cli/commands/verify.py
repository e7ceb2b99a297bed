"""`emugpu verify`."""

from __future__ import annotations

import platform
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import emugpu
from emugpu.cli.common import JsonOption, OpenclOption, opencl_backend, print_json
from emugpu.errors import CheckFailed, Unsupported
from emugpu.reports.plan_report import aligned

if TYPE_CHECKING:
    from emugpu.tools.verify import CaseResult

_STATUSES = ("passed", "failed", "skipped")


def command(
    backend: OpenclOption = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the random sizes and data.")] = 0,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Run one case or group, such as eltwise. May be repeated."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check an OpenCL device against the emulator, bit for bit."""
    from rich.console import Console
    from rich.progress import track

    from emugpu.tools.verify import verify

    backend = opencl_backend(backend)
    machine = _machine(backend) | {"seed": seed}
    console = Console(stderr=True)
    running = verify(backend, seed, only or ())
    shown = track(running, "verifying", console=console, transient=True)
    outcomes = list(shown if console.is_terminal else running)
    counts = Counter[str](outcome.status for outcome in outcomes)
    if as_json:
        totals = {status: counts[status] for status in _STATUSES}
        print_json(machine | totals | {"cases": [asdict(outcome) for outcome in outcomes]})
    else:
        print(aligned([(name, str(value)) for name, value in machine.items()] + _rows(outcomes)))
    if counts["failed"]:
        raise CheckFailed(f"{counts['failed']} of {len(outcomes)} cases failed")
    if not counts["passed"]:
        raise Unsupported("the device could run none of the cases")


def _machine(backend: str) -> dict[str, object]:
    from emugpu.backends.opencl.hardware import (
        choose_device,
        dialect_of,
        full_name,
        identify,
        pyopencl,
    )

    device = choose_device(backend)
    return {
        "emugpu": emugpu.__version__,
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "pyopencl": pyopencl().VERSION_TEXT,
        "device": full_name(device),
        "driver": f"{device.driver_version}, {device.version.strip()}",
        "tiles": identify(device).arch,
        "features": ", ".join(dialect_of(device).features) or "none beyond OpenCL C 1.2",
    }


def _rows(outcomes: list[CaseResult]) -> list[tuple[str, str]]:
    groups: dict[str, list[CaseResult]] = {}
    for outcome in outcomes:
        groups.setdefault(outcome.name.partition("/")[0], []).append(outcome)
    rows = [(group, _tally(members)) for group, members in groups.items()]
    for outcome in outcomes:
        if outcome.status != "passed":
            rows += [(outcome.status, f"{outcome.name}: {outcome.problem}"), ("", outcome.detail)]
        if outcome.status == "failed":
            rows.append(("", outcome.reproducer))
    return [*rows, ("in all", _tally(outcomes))]


def _tally(outcomes: list[CaseResult]) -> str:
    counts = Counter[str](outcome.status for outcome in outcomes)
    return ", ".join(f"{counts[status]} {status}" for status in _STATUSES if counts[status])
