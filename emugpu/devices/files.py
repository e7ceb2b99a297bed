"""Device files. The presets are files of the same form as a user's own."""

from __future__ import annotations

import json
import os
from dataclasses import fields
from functools import cache
from pathlib import Path

from emugpu.devices.architecture import DATA
from emugpu.devices.device import Device
from emugpu.errors import InvalidProblem

FORMAT_VERSION = 1
DEFAULT_DEVICE = "iris-xe-96"

DeviceLike = Device | str | os.PathLike[str]


@cache
def presets() -> dict[str, Device]:
    return {file.stem: read_device(file) for file in sorted((DATA / "presets").glob("*.json"))}


def as_device(device: DeviceLike) -> Device:
    """A `Device` as it is, a preset by name, or a device file by path."""
    if isinstance(device, Device):
        return device
    if isinstance(device, str) and device in presets():
        return presets()[device]
    if isinstance(device, str | os.PathLike) and os.path.isfile(device):
        return read_device(Path(device))
    raise InvalidProblem(
        f"unknown device {str(device)!r}; expected a device file or one of {', '.join(presets())}"
    )


def read_device(path: Path) -> Device:
    try:
        return _parse(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise InvalidProblem(f"device file {path}: {error}") from None


def _parse(content: object) -> Device:
    if not isinstance(content, dict):
        raise InvalidProblem("expected a JSON object")
    for name in ("format_version", "arch", "eu_count"):
        if name not in content:
            raise InvalidProblem(f"the field {name!r} is missing")
    version = content.pop("format_version")
    if version != FORMAT_VERSION:
        raise InvalidProblem(f"format_version is {version!r}; this release reads {FORMAT_VERSION}")
    known = [field.name for field in fields(Device)]
    for name in content:
        if name not in known:
            raise InvalidProblem(f"unknown field {name!r}; expected some of {', '.join(known)}")
    return Device(**content)
