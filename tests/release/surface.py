"""The public names, signatures and flags."""

import dataclasses
import importlib
import inspect
import re

import emugpu
from release.commands import COMMANDS, output_of


def _parameters(function):
    """Each parameter as [name, kind, default], with the default as text where it is a literal."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # an exception's
        return []
    return [[each.name, each.kind.name, _default(each.default)] for each in parameters]


def _default(value):
    if value is inspect.Parameter.empty:
        return "required"
    return repr(value) if isinstance(value, int | float | str | tuple | None) else "optional"


def _members(cls):
    fields = [x.name for x in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    return sorted({name for name in [*fields, *dir(cls)] if not name.startswith("_")})


# Users are given these and never build them, so only their members are promised.
_GIVEN = {"Plan", "Layer", "Missed", "Report"}
_PLAN = ["impl", "declined", "hazards", "strategy", "launches", "device", "target"]
_DOCUMENTED = {
    "Plan": [*_PLAN, "run", "count", "predict"],
    "TensorDesc": ["shape", "strides", "dtype", "ndim", "padded_shape", "buffer_size"],
    "Strategy": list(inspect.signature(emugpu.Strategy).parameters),
    "Device": list(inspect.signature(emugpu.Device).parameters),
}


def names(module_name):
    module = importlib.import_module(module_name)
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        found[name] = {"parameters": [] if name in _GIVEN else _parameters(value), "members": []}
        if inspect.isclass(value) and not issubclass(value, Exception):
            promised = _DOCUMENTED.get(name)
            members = [x for x in _members(value) if promised is None or x in promised]
            found[name]["members"] = members
    return found


def flags(command):
    """The options that `--help` lists."""
    lines = output_of([command, "--help"])[1].splitlines()
    heads = [line[2:].split("  ")[0] for line in lines if line.startswith("  -")]
    return sorted({flag for head in heads for flag in re.findall(r"(?<!\S)--?[\w-]+", head)})


def all_flags():
    return {command: flags(command) for command in sorted({x[0] for x in COMMANDS.values()})}
