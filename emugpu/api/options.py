"""A call's device, back end and overrides, with their defaults from the environment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from emugpu.api.operands import is_resident
from emugpu.api.request import Arrays
from emugpu.backends.cpu import getenv
from emugpu.devices.device import Device
from emugpu.devices.files import DEFAULT_DEVICE, DeviceLike, as_device, preset_spellings
from emugpu.devices.strategy import Strategy
from emugpu.errors import InvalidProblem
from emugpu.planning.libraries import LIBRARIES
from emugpu.problem.packed import Packed

MODES = ("fpmath", "accumulate", "deterministic", "race_seed", "rounding")
_PARAMS = ("output_scale", "scales", "zero_points")
_DATA = frozenset(("out", "dtype", "bias", *_PARAMS, "post_ops", "dropout", *MODES))
_CHOICES = frozenset(("device", "backend", "impl", "strategy", "check"))


class Options(NamedTuple):
    device: Device | str  # a preset stays a name, which hashes faster
    backend: str
    impl: str | None
    strategy: Strategy | str | None  # a command's text is parsed for each problem
    check: bool
    resident_on: Any  # the pyopencl.Device that holds some operands, or None
    race_seed: str  # EMUGPU_RACE_SEED, for calls that give no seed


def split_options(caller: str, options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate `matmul`'s keywords into those for `collect` and those for `resolve_options`."""
    data, choices = {}, {}
    for name, value in options.items():
        if name in _CHOICES:
            choices[name] = value
        elif name in _DATA:
            data[name] = value
        else:
            raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}")
    return data, choices


def resolve_options(
    arrays: Arrays,
    device: DeviceLike | None = None,
    backend: str | None = None,
    impl: str | None = None,
    strategy: Strategy | None = None,
    check: bool = False,
) -> Options:
    if device is None:
        device = getenv(b"EMUGPU_DEVICE") or DEFAULT_DEVICE
    if not isinstance(device, str) or device not in preset_spellings():
        device = as_device(device)
    resident_on = None
    for array in arrays.values():
        if type(array) is not np.ndarray:
            held = array.buffer if type(array) is Packed else array
            if is_resident(held):
                resident_on = held.context.devices[0] if held.queue is None else held.queue.device
    if backend is None:
        backend = "opencl" if resident_on else getenv(b"EMUGPU_BACKEND") or "emulator"
    if not isinstance(backend, str) or not (impl is None or isinstance(impl, str)):
        raise InvalidProblem(f"backend and impl are {backend!r} and {impl!r}; expected names")
    if impl is not None and any(impl in each.pytorch_kernels for each in LIBRARIES.values()):
        raise InvalidProblem(
            f"impl {impl!r} is PyTorch's choice under emulate, and cannot be forced"
        )
    if strategy is not None and not isinstance(strategy, Strategy):
        raise InvalidProblem(f"strategy is {strategy!r}; expected an emugpu.Strategy")
    race_seed = getenv(b"EMUGPU_RACE_SEED")
    fields = (device, backend, impl, strategy, bool(check), resident_on, race_seed)
    return tuple.__new__(Options, fields)  # faster than the named tuple's own constructor
