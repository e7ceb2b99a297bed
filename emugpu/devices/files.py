"""Device files. The presets are files of the same form as a user's own."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Any

from emugpu.devices.architecture import DATA
from emugpu.devices.device import Device
from emugpu.devices.fields import as_fields
from emugpu.errors import InvalidProblem

FORMAT_VERSION = 1
DEFAULT_DEVICE = "iris-xe-96"
_REQUIRED = ("format_version", "arch", "eu_count", "clock_mhz", "memory_gbs", "cache_kb")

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
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidProblem(f"device file {path}: {error}") from None


def device_json(device: Device) -> dict[str, Any]:
    """The content of a device file."""
    content = {"format_version": FORMAT_VERSION, "name": device.name} | asdict(device)
    return {name: value for name, value in content.items() if value is not None}


def _parse(content: object) -> Device:
    # The version comes first: a newer file may well have fields that are unknown here.
    version = content.get("format_version", FORMAT_VERSION) if isinstance(content, dict) else None
    if isinstance(content, dict) and (version != FORMAT_VERSION or version is True):
        raise InvalidProblem(f"format_version is {version!r}; this release reads {FORMAT_VERSION}")
    known = ["format_version", *(field.name for field in fields(Device))]
    given = as_fields(content, "it", known, _REQUIRED)
    for name, value in given.items():
        if value is None or isinstance(value, bool):
            raise InvalidProblem(f"{name} is {json.dumps(value)}; expected a value")
    del given["format_version"]
    return Device(**given)
