"""Finding a kernel's first fault, and the smallest problem that shows it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from emugpu.tools.check.faults import Fault, fault_in
from emugpu.tools.check.guarded import Function
from emugpu.tools.check.trials import Trial, Types

_SCANNED = 70

# Each such failure costs a new process, or cannot be repeated at will.
_NOT_SHRUNK = ("hang", "crash of the process", "varying results")


class Verdict(NamedTuple):
    tried: int
    fault: Fault | None


def first_fault(function: Function, trials: Iterable[Trial], types: Types, seed: int) -> Verdict:
    tried = 0
    for tried, trial in enumerate(trials, 1):
        if fault := fault_in(function, trial, types, seed):
            return Verdict(tried, _shrunk(function, fault, types, seed))
    return Verdict(tried, None)


def _shrunk(function: Function, fault: Fault, types: Types, seed: int) -> Fault:
    """Take any simpler problem that has the same kind of fault, until there is none."""
    while fault.trial is not None and fault.kind not in _NOT_SHRUNK:
        found = (fault_in(function, each, types, seed) for each in _simpler(fault.trial))
        simpler = next((each for each in found if each and each.kind == fault.kind), None)
        if simpler is None:
            break
        fault = simpler
    return fault


def _simpler(trial: Trial) -> Iterator[Trial]:
    for index, layout in enumerate(trial.layouts):
        if layout != "dense":
            layouts = (*trial.layouts[:index], "dense", *trial.layouts[index + 1 :])
            yield trial._replace(layouts=layouts)
    for dim, size in enumerate(trial[:3]):
        halvings = (size - (size >> shift) for shift in range(1, size.bit_length()))
        for smaller in sorted({*range(1, min(size, _SCANNED)), *halvings}):
            yield Trial._make((*trial[:dim], smaller, *trial[dim + 1 :]))
