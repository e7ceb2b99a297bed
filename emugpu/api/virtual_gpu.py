"""`emugpu.virtual_gpu`."""

from __future__ import annotations

import os

from emugpu.api.execution import race_seed_in
from emugpu.api.request import as_race_seed
from emugpu.backends.cpu import get_threads
from emugpu.backends.cpu.resources import usable_cpus
from emugpu.devices.files import DeviceLike, as_device
from emugpu.xe.driver.environment import install, variables_for


def virtual_gpu(device: DeviceLike, *, race_seed: int | None = None) -> None:
    """Make `device` the only OpenCL device of this process, and of those that it starts.

    Call it once, before anything lists OpenCL's platforms; otherwise it raises `Unsupported`.
    `race_seed` picks another legal order for the atomics of different work-groups.
    """
    install(virtual_environment(device, race_seed))


def virtual_environment(device: DeviceLike, race_seed: int | None) -> dict[str, str]:
    get_threads()  # Refuse a bad EMUGPU_NUM_THREADS now, and not at the first launch.
    if race_seed is not None:
        race_seed = as_race_seed(race_seed, "race_seed")
    elif text := os.environ.get("EMUGPU_RACE_SEED"):
        race_seed = race_seed_in(text)
    return variables_for(as_device(device), race_seed, usable_cpus())
