"""`emugpu exec`."""

from __future__ import annotations

import os
import signal
import sys
from typing import Annotated

import typer

from emugpu.api.virtual_gpu import virtual_environment

# What follows the program's name is the program's, with or without `--`.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def command(
    words: Annotated[
        list[str], typer.Argument(metavar="COMMAND...", help="The program and its arguments.")
    ],
    device: Annotated[
        str, typer.Option("--device", help="An Intel GPU: a preset or a device file.")
    ],
    race_seed: Annotated[
        int | None, typer.Option("--race-seed", help="Pick another legal order of atomics.")
    ] = None,
) -> None:
    """Run a program on a virtual Intel GPU, which it finds through OpenCL."""
    environment = os.environ | virtual_environment(device, race_seed)
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, environment)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "its name is empty"
        print(f"emugpu: cannot run {words[0]!r}: {reason}", file=sys.stderr)
        # The shell's statuses.
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None
