"""`emugpu probe --survey`."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from emugpu.cli.common import print_json
from emugpu.cli.progress import with_progress
from emugpu.devices.decision_tree import FEATURE_BITS
from emugpu.devices.device import Device
from emugpu.devices.files import device_json, presets
from emugpu.devices.survey import Survey
from emugpu.devices.survey_grid import MOST_ELEMENTS
from emugpu.devices.survey_shape import TYPES, Shape
from emugpu.devices.units import UNITS
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.planning.cublas.arithmetic import input_formats
from emugpu.planning.cublas.shapes import difference_from_survey, shape_of
from emugpu.planning.libraries import library_of
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem
from emugpu.reports.plan_report import aligned
from emugpu.system import STANDARD_OUTPUT, replacing
from emugpu.tools.probe.pytorch import preset_named
from emugpu.tools.survey.fit import Score, fit
from emugpu.tools.survey.record import Design, Record
from emugpu.tools.survey.run import open_record, take_survey

DEFAULT_RANDOM_SHAPES = 5_000_000
_SEED = 25


def survey_card(
    place: str,
    hardware: str,
    base: Device | None,
    problems: Iterable[Problem],
    random_shapes: int,
    output: Path,
    as_json: bool,
) -> None:
    """Write `base` with the card's survey to `output`, and the survey's record beside it."""
    from emugpu.tools.survey import workers  # it imports PyTorch

    if base is None or library_of(base).pytorch_backend != "cuda":
        found = f"no preset is named like {hardware}" if base is None else f"{base.name} has none"
        raise InvalidProblem(
            f"a survey needs a device with cuBLAS, and {found}; "
            "give --device, a preset of the card's architecture"
        )
    if str(output) == STANDARD_OUTPUT or (output.exists() and not output.is_file()):
        raise InvalidProblem(f"--output is {output}; a survey needs a file, to keep its record by")
    with_unit = {format_ for format_, _ in UNITS.get(base.unit, ())}
    types = tuple(each for each in TYPES if each in ("f32", "tf32", *with_unit))
    listed = frozenset(_shape(each, base, types) for each in problems)
    software = workers.software(base)
    design = Design(hardware, software, base.unit, types, random_shapes, _SEED, listed)
    record_path = output.with_name(f"{output.name}.survey")

    with replacing(output) as file:
        record = open_record(design, record_path)
        with workers.cuda_card(place, base) as surveyed:
            take_survey(record, record_path, surveyed, with_progress)
        survey, scores = fit(record)
        is_borrowed = base.name in presets() and base is not preset_named(hardware)
        device = replace(base, survey=survey, name=hardware if is_borrowed else base.name)
        file.write(f"{json.dumps(device_json(device), indent=1)}\n".encode())
    _report(record, record_path, survey, scores, as_json)


def _shape(problem: Problem, base: Device, types: tuple[str, ...]) -> Shape:
    formats = input_formats(problem, base)
    if problem.has_runtime_dims or problem.window or not formats or formats.src not in types:
        raise Unsupported(f"{problem}: a survey takes matmuls of known sizes in {', '.join(types)}")
    shape, pitches = shape_of(problem, formats)
    if difference := difference_from_survey(problem, shape, pitches):
        raise Unsupported(f"{problem}: a survey has no {difference}")
    _, _, _, batch, m, k, n = shape
    if not batch * m * k * n > 0 or max(batch, m, k, n) >= 2**FEATURE_BITS:
        raise Unsupported(f"{problem}: a survey takes sizes from 1 to {2**FEATURE_BITS - 1:,}")
    if batch * max(m * k, k * n, m * n) > MOST_ELEMENTS:
        raise Unsupported(f"{problem}: a survey takes tensors of up to {MOST_ELEMENTS:,} elements")
    if problem.src.type == DType.F8_E4M3 and (batch > 1 or k % 16 or n % 16):
        raise Unsupported(
            f"{problem}: PyTorch's fp8 takes one matrix, with k and n multiples of 16"
        )
    return shape


def _report(
    record: Record, path: Path, survey: Survey, scores: dict[tuple[str, ...], Score], as_json: bool
) -> None:
    names = {each.name for each in survey.kernels}
    unknown = sorted({each.name for each in survey.kernels if not each.is_confirmed})
    hardware, shapes = f"{survey.card}, {survey.software}", len(record.numbers)
    if as_json:
        held_out = {" ".join(types): score._asdict() for types, score in scores.items()}
        found = {"hardware": hardware, "shapes": shapes, "kernels": len(names)}
        print_json(found | {"unknown_orders": unknown, "held_out": held_out, "record": str(path)})
        return
    rows = [
        ("hardware", hardware),
        ("surveyed", f"{shapes:,} shapes, which ran {len(names)} kernels"),
    ]
    rows += [
        (
            ", ".join(types),
            f"the order is right for {right / count:.1%} of {count:,} held-out shapes",
        )
        for types, (count, right, _) in scores.items()
        if count
    ]
    rows += [("" if at else "unknown", name) for at, name in enumerate(unknown)]
    print(aligned([*rows, ("record", str(path))]))
