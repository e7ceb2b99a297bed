"""Whose arithmetic, and where it runs: the arguments, with defaults from the environment."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from emugpu.api.operands import is_resident
from emugpu.api.request import Arrays
from emugpu.api.watch import WATCHERS
from emugpu.backends.cpu import getenv
from emugpu.devices.device import Device
from emugpu.devices.files import DEFAULT_DEVICE, DeviceLike, as_device, presets
from emugpu.devices.strategy import Strategy
from emugpu.errors import InvalidProblem


class Options(NamedTuple):
    device: Device | str  # a preset stays a name, which hashes faster
    backend: str
    impl: str | None
    strategy: Strategy | None
    check: bool
    verbose: bool
    resident_on: Any  # the pyopencl.Device that holds some operands, or None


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
    if not isinstance(device, str) or device not in presets():
        device = as_device(device)
    resident_on = None
    for array in arrays.values():
        if type(array) is not np.ndarray and is_resident(array):
            resident_on = array.context.devices[0] if array.queue is None else array.queue.device
    if backend is None:
        backend = "opencl" if resident_on else getenv(b"EMUGPU_BACKEND") or "emulator"
    if not isinstance(backend, str) or not (impl is None or isinstance(impl, str)):
        raise InvalidProblem(f"backend and impl are {backend!r} and {impl!r}; expected names")
    if strategy is not None and not isinstance(strategy, Strategy):
        raise InvalidProblem(f"strategy is {strategy!r}; expected an emugpu.Strategy")
    verbose = bool(WATCHERS) or getenv(b"EMUGPU_VERBOSE") not in ("", "0")
    return Options(device, backend, impl, strategy, bool(check), verbose, resident_on)
