"""Options and output that several commands share."""

from __future__ import annotations

import json
import math
import os
from typing import Annotated, Any

import typer

from emugpu.errors import InvalidProblem

DeviceOption = Annotated[
    str | None,
    typer.Option("--device", help="The GPU to emulate: a preset or a device file [iris-xe-96]."),
]
BackendOption = Annotated[
    str | None,
    typer.Option(
        "--backend", help="Where to run: emulator (this CPU), opencl or opencl:<index or name>."
    ),
]
OpenclOption = Annotated[
    str | None,
    typer.Option("--backend", help="The OpenCL device: opencl or opencl:<index or name>."),
]
ImplOption = Annotated[
    str | None,
    typer.Option("--impl", help="Force one of the library's kernels, such as ref_matmul."),
]
StrategyOption = Annotated[
    str | None,
    typer.Option(
        "--strategy",
        metavar="NAME|FIELD=VALUE,...",
        help="Override the tiling: a name that tune lists, fields such as split_k=4, or both.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
VerboseOption = Annotated[
    bool,
    typer.Option("--verbose", "-v", help="Also print the internals, such as tiles and launches."),
]


def opencl_backend(given: str | None) -> str:
    """The --backend that was given, else EMUGPU_BACKEND if it names OpenCL, else "opencl"."""
    usual = os.environ.get("EMUGPU_BACKEND", "")
    return require_opencl(given or (usual if usual.startswith("opencl") else "opencl"))


def require_opencl(backend: str) -> str:
    if backend.partition(":")[0] != "opencl":
        raise InvalidProblem(f"--backend is {backend!r}; expected opencl or opencl:<index or name>")
    return backend


def print_json(report: Any) -> None:
    """Print a report as JSON. JSON has no infinity or NaN, so those become null."""
    print(json.dumps(_finite(report), indent=2))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
