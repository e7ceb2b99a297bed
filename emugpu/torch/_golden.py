"""Repeats a recorded run under `emulate`, and finds the first module whose bits differ."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from emugpu.devices.files import DeviceLike, presets
from emugpu.errors import InvalidProblem
from emugpu.formats.golden import Golden, read_golden
from emugpu.quantities import counted
from emugpu.terminal import printable
from emugpu.torch import _record
from emugpu.torch._emulate import emulate
from emugpu.torch._layers import ModuleCall
from emugpu.torch._report import Report
from emugpu.torch._report_text import doubts_in

GoldenLike = Golden | str | os.PathLike[str]

_HOST_TOLERANCE = 2.0**-21  # four units in the last place of f32, for the host's own functions


@dataclass(repr=False)
class GoldenComparison:
    """`difference` says what differs first, or is None if every bit is equal.

    `module` names the module that it is in. `notes` has the likely causes, and `report` is the
    `emulate` report of the run.
    """

    gpu: str
    difference: str | None
    module: str | None
    notes: list[str]
    report: Report

    @property
    def equal(self) -> bool:
        return self.difference is None

    def __bool__(self) -> bool:
        return self.equal

    def __str__(self) -> str:
        verdict = self.difference or "every module has the recorded bits"
        lines = [f"{self.report.device} against the record of {self.gpu}: {verdict}", *self.notes]
        return "\n".join(map(printable, lines))

    def __repr__(self) -> str:
        return f"<GoldenComparison: {printable(self.difference or 'equal')}>"


def assert_matches_golden(
    model: Any,
    /,
    *inputs: Any,
    golden: GoldenLike,
    device: DeviceLike | None = None,
    options: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> None:
    """Fail, naming the first module that differs, unless the emulated run has the golden's bits.

    The arguments are those of `compare`.
    """
    __tracebackhide__ = True
    found = compare_with_golden(model, inputs, keywords, golden, device, options or {})
    if not found.equal:
        raise AssertionError(str(found))


def compare_with_golden(
    model: Any,
    inputs: tuple[Any, ...],
    keywords: dict[str, Any],
    golden: GoldenLike,
    device: DeviceLike | None,
    options: Mapping[str, Any],
) -> GoldenComparison:
    module = _record.module_of(model)
    if not isinstance(golden, Golden | str | os.PathLike):
        raise InvalidProblem(f"golden is a {type(golden).__name__}; expected a path or a Golden")
    golden = golden if isinstance(golden, Golden) else read_golden(Path(golden))
    device = _preset_for(golden.gpu) if device is None else device
    if elsewhere := [x.device for x in module.parameters() if not x.is_cpu]:
        raise InvalidProblem(f"the model is on {elsewhere[0]}; move it to the CPU to emulate it")
    with _recorded_buffers(module, golden) as notes:
        given = _given_difference(golden, module, _record.inputs_digest(inputs, keywords))
        with emulate(device, **{"compare": False, **options}) as report:
            calls, result = _record.hashed_run(model, inputs, keywords)
    name, difference = _first_difference(golden, calls)
    if difference is None and result != golden.result:
        difference = "every module has the recorded bits, but the result does not"
    if difference is not None:
        notes += [*given, *_changed_settings(golden), *doubts_in(report, name)]
    return GoldenComparison(golden.gpu, difference, name, notes, report)


def _preset_for(gpu: str) -> str:
    for name, device in presets().items():
        if "+" not in name and device.calibration and device.calibration.hardware == gpu:
            return name
    raise InvalidProblem(f"no preset is known to be the golden's {gpu!r}; name one with device=")


@contextmanager
def _recorded_buffers(module: Any, golden: Golden) -> Iterator[list[str]]:
    """Use the recorded values of the buffers that this host computed a little differently."""
    notes, ours = [], []
    try:
        for name, buffer in _record.computed_buffers(module).items():
            recorded = torch.tensor(golden.buffers.get(name, []), dtype=buffer.dtype, device="cpu")
            if len(recorded) != buffer.numel() or torch.equal(recorded, buffer.flatten()):
                continue
            if torch.allclose(recorded, buffer.flatten(), rtol=_HOST_TOLERANCE, atol=0):
                theirs = recorded.view(buffer.shape)
                for buffers in (each._buffers for each in module.modules()):  # it may be shared
                    for attribute in [key for key, x in buffers.items() if x is buffer]:
                        ours.append((buffers, attribute, buffer))
                        buffers[attribute] = theirs
                notes.append(f"this CPU rounds the buffer {name} otherwise; the record's was used")
        yield notes
    finally:
        for buffers, attribute, buffer in ours:
            buffers[attribute] = buffer


def _given_difference(golden: Golden, module: Any, inputs: str) -> list[str]:
    notes = ["the inputs are not the recorded ones"] * (inputs != golden.inputs)
    weights = _record.weight_digests(module)
    changed = [x for x in weights | golden.weights if weights.get(x) != golden.weights.get(x)]
    if changed:
        count = counted(len(changed), "tensor")
        notes.append(f"the weights differ from the recorded ones in {count}, first {changed[0]}")
    return notes


def _changed_settings(golden: Golden) -> Iterator[str]:
    for name, value in _record.settings().items():
        if golden.settings.get(name, value) != value:
            yield f"{name} is {value} here, and was {golden.settings[name]}"


def _first_difference(
    golden: Golden, calls: list[_record.HashedCall]
) -> tuple[str | None, str | None]:
    """The module whose own code first gave other bits, and a sentence that says so."""
    recorded = {
        (name, number): hashes.split(":")
        for name, each in golden.modules.items()
        for number, hashes in enumerate(each.split())
    }
    counts = Counter(name for name, _ in recorded)

    def titled(call: ModuleCall) -> str:
        return f"{call[0]} (call {call[1] + 1})" if counts[call[0]] > 1 else call[0]

    # A call's input comes before the outputs of the calls that finish after it starts.
    events = [(x.started_after, 0, -at, x) for at, x in enumerate(calls)]
    events += [(at, 1, 0, x) for at, x in enumerate(calls)]
    for _, is_output, _, each in sorted(events, key=lambda event: event[:3]):
        name, title = each.call[0], titled(each.call)
        if each.call not in recorded:
            return name, f"{name} ran more often than the {counted(counts[name], 'time')} recorded"
        if (each.input, each.output)[is_output] == recorded[each.call][is_output]:
            continue
        if is_output:
            return name, f"the first module whose bits differ is {title}"
        if each.caller is None:
            return name, f"{title} was given another input"
        caller = titled(each.caller)
        return each.caller[0], f"the first module whose bits differ is {caller}, before {name}"
    for name, _ in sorted(recorded.keys() - {each.call for each in calls}):
        return name, f"{name} ran less often than the {counted(counts[name], 'time')} recorded"
    return None, None
