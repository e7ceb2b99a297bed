"""`emugpu.virtual_gpu`."""

from __future__ import annotations

import atexit
import os
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from emugpu.api.execution import race_seed_in
from emugpu.api.request import as_race_seed
from emugpu.backends.cpu import get_threads
from emugpu.backends.cpu.resources import usable_cpus
from emugpu.devices.files import DeviceLike, as_device
from emugpu.errors import InvalidProblem
from emugpu.model.machine_code import time_constants
from emugpu.xe.driver.environment import inherited_journal, install, variables_for
from emugpu.xe.generations import require_virtual
from emugpu.xe.journal import Journal, new_journal

if TYPE_CHECKING:
    from emugpu.xe.findings import Finding


@dataclass(frozen=True)
class VirtualGpu:
    """What `virtual_gpu` returns."""

    _journal: Journal | None = field(repr=False)

    def findings(self) -> list[Finding]:
        """The faults that the sanitizer has found so far, in this process and its children."""
        from emugpu.xe.findings import read_findings

        if not (self._journal and self._journal.checks):
            raise InvalidProblem("nothing is checked; call virtual_gpu with check=True")
        return read_findings(self._journal.folder)


def virtual_gpu(
    device: DeviceLike, *, check: bool = False, race_seed: int | None = None
) -> VirtualGpu:
    """Make `device` the only OpenCL device of this process, and of those that it starts.

    It raises `Unsupported` once anything has listed OpenCL's platforms.
    `check` runs every kernel under the sanitizer.
    `race_seed` picks another legal order for the atomics of different work-groups.
    """
    journal = inherited_journal(device := as_device(device))
    with ExitStack() as stack:
        if check and journal:
            journal = replace(journal, checks=True)
        elif check:
            journal = stack.enter_context(new_journal(checks=True, profiles=False))
        install(virtual_environment(device, race_seed, journal))
        atexit.register(stack.pop_all().close)
    return VirtualGpu(journal)


def chosen_race_seed(given: int | None) -> int | None:
    if given is not None:
        return as_race_seed(given, "race_seed")
    return race_seed_in(text) if (text := os.environ.get("EMUGPU_RACE_SEED")) else None


def virtual_environment(
    device: DeviceLike, race_seed: int | None, journal: Journal | None = None
) -> dict[str, str]:
    get_threads()  # Refuse a bad EMUGPU_NUM_THREADS now, and not at the first launch.
    race_seed = chosen_race_seed(race_seed)
    cold = os.environ.get("EMUGPU_COLD_CACHE") or "0"
    if cold not in ("0", "1"):
        raise InvalidProblem(f"EMUGPU_COLD_CACHE is {cold!r}; expected 0 or 1")
    require_virtual(device := as_device(device))
    constants = time_constants(device, is_cold=cold == "1")
    journal = journal or inherited_journal(device)
    return variables_for(device, race_seed, usable_cpus(), constants, journal)
