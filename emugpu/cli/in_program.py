"""How `emugpu exec` reaches PyTorch and Triton: variables for its program, and what reads them.

startup/sitecustomize.py calls one of `STARTS` in each process that imports such a module.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from functools import partialmethod
from pathlib import Path
from typing import Any, NoReturn

import emugpu
from emugpu.devices.device import Device
from emugpu.devices.files import as_device, preset_spellings
from emugpu.errors import Unsupported

_VARIABLE = "EMUGPU_EXEC"
_STARTUP = Path(__file__).absolute().with_name("startup")
_NO_REAL_GPU = {"CUDA_VISIBLE_DEVICES": ""}
# After a copy, PyTorch's OpenMP threads would spin on the cores that the next product needs.
_DEFAULTS = {"OMP_WAIT_POLICY": "passive"}


def program_environment(
    device: str, backend: str | None, race_seed: int | None, journal: Path | None
) -> dict[str, str]:
    """This process's environment, changed so that PyTorch finds `device` as its `backend`.

    What runs is noted in the folder `journal`, or else in that of an `exec` around this one.
    """
    name, outer = as_device(device).name, outer_report()
    if outer and outer["name"] != name:
        raise Unsupported(
            f"a report covers one GPU, and `emugpu exec --report` has another than {name}"
        )
    folder = str(journal) if journal else outer and outer["journal"]
    if os.pathsep in str(_STARTUP):
        raise Unsupported(f"Python cannot load {_STARTUP}, since its path has a colon")
    # An empty entry would stand for the working directory.
    folders = path.split(os.pathsep) if (path := os.environ.get("PYTHONPATH")) else []
    own = [folder for folder in folders if Path(folder).parts[-3:] != _STARTUP.parts[-3:]]
    source = device if device in preset_spellings() else os.path.join(os.getcwd(), device)
    settings = json.dumps(
        {"device": source, "name": name, "race_seed": race_seed, "journal": folder}
    )
    return {
        **_DEFAULTS,
        **os.environ,
        **_NO_REAL_GPU,
        "PYTHONPATH": os.pathsep.join([str(_STARTUP), *own]),
        _VARIABLE: f"{backend or ''}:{settings}",
    }


def outer_report() -> dict[str, Any] | None:
    """The settings of an `emugpu exec --report` around this process."""
    settings = json.loads(os.environ.get(_VARIABLE, "").partition(":")[2] or "{}")
    return settings if os.path.isdir(settings.get("journal") or "") else None


def _begin(text: str) -> tuple[Device, int | None]:
    settings = json.loads(text)
    os.environ.update(_NO_REAL_GPU)  # Scripts often choose a GPU before they import PyTorch.
    return as_device(settings["device"]), settings["race_seed"]


def _start_torch(_: Any, settings: str) -> None:
    from emugpu.torch._emulate import emulate_process

    folder = json.loads(settings)["journal"]
    report = emulate_process(*_begin(settings), has_reader=bool(folder))
    if folder:
        from emugpu.torch._report_journal import keep_journal

        keep_journal(report, Path(folder))


def _start_triton(triton: Any, settings: str) -> None:
    try:
        emugpu.triton.emulate_process(*_begin(settings))
    except Unsupported as error:
        # Many libraries import Triton and launch nothing, so only a launch is refused.
        triton.JITFunction.run = partialmethod(_refuse_launch, str(error))


def _refuse_launch(_: Any, reason: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise Unsupported(reason)


def _start_dynamo(dynamo: Any, _: str) -> None:
    dynamo.set_stance("force_eager")  # Generated code would compute with the CPU's arithmetic.


STARTS: dict[str, Callable[[Any, str], None]] = {
    "torch": _start_torch,
    "triton": _start_triton,
    "torch._dynamo": _start_dynamo,
}
