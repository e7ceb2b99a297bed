"""The entry point. Exit status: 0 fine, 1 a check failed, 2 bad usage or input."""

from __future__ import annotations

import importlib
import io
import pkgutil
import sys
from typing import Annotated

import typer

import emugpu
from emugpu.cli import commands
from emugpu.cli.outputs import guarding_outputs
from emugpu.errors import CheckFailed, InvalidProblem, Unsupported


def _show_version(asked: bool) -> None:
    if asked:
        print(f"emugpu {emugpu.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """A GPU's matrix products without the GPU: its bits on any CPU, and its time."""


def _build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        settings = getattr(module, "CONTEXT_SETTINGS", None)
        command = guarding_outputs(module.command, getattr(module, "OUTPUTS", ("output",)))
        app.command(found.name, context_settings=settings)(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _build_app()(arguments, prog_name="emugpu")
    except (CheckFailed, InvalidProblem, Unsupported, MemoryError, OSError) as error:
        print(f"emugpu: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, CheckFailed) else 2)
