"""Fit a cuBLAS preset to timings by `recorder.timings`, and print its error on held-out ones.

python -m recorder.fit_times PRESET TIMINGS.csv [--check-only]

It rewrites the preset's file and, for an H100, the table of `planning/cublas/time_correction.py`.
One problem in four is held out of both. With --check-only nothing is fitted or written.
"""

from __future__ import annotations

import argparse
import csv
import json
import zlib
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import emugpu
from emugpu.devices.architecture import DATA
from emugpu.devices.constants import Calibration
from emugpu.devices.files import presets
from emugpu.model.timing import call_seconds
from emugpu.planning.cublas import time_correction
from emugpu.planning.prediction import call_of, launch_kind, predict_seconds
from emugpu.tools.performance.fit import fit_constants

_FITTED_AT_MOST = 2500


class Timed(NamedTuple):
    plan: emugpu.Plan
    cold: bool
    seconds: float


def read(path: Path, device: emugpu.Device, left_out: bool | None, step: int = 1) -> list[Timed]:
    """Every `step`-th timing, of the held-out ones (True), the fitted ones (False) or all."""
    found = []
    for row in list(csv.DictReader(path.read_text().splitlines()))[::step]:
        batch, m, k, n = sizes = [int(row[name]) for name in ("batch", "m", "k", "n")]
        if left_out not in (None, zlib.crc32(str(sizes).encode()) % 4 == 0):
            continue
        type_, lead = row["type"].replace("tf32", "f32"), (batch,) * (batch > 0)
        tags = ("abc", "acb") if batch else ("ab", "ba")
        src = emugpu.TensorDesc((*lead, m, k), type_, tag=tags[row["layout"][0] == "-"])
        weights = emugpu.TensorDesc((*lead, k, n), type_, tag=tags[row["layout"][1] == "k"])
        options = {"tf32": {"fpmath": "tf32"}, "f8_e4m3": {"dtype": "bf16"}}.get(row["type"], {})
        plan = emugpu.plan(src, weights, device=device, **options)
        times = (False, row["warm_us"]), (True, row["cold_us"])
        found += [Timed(plan, cold, float(text) / 1e6) for cold, text in times if text]
    return found


def errors(timings: list[Timed]) -> dict[str, list[float]]:
    """The relative errors, grouped under "all", each kind of launch, and "cold" (cache)."""
    found = defaultdict(list)
    for plan, cold, seconds in timings:
        error = abs(predict_seconds(plan, cold) / seconds - 1)
        for name in ("all", launch_kind(plan), *["cold"] * cold):
            found[name].append(error)
    return found


def fit(device: emugpu.Device, timings: list[Timed]) -> emugpu.Device:
    calls = [call_of(each.plan, each.cold) for each in timings]
    sets_table = device.name == "h100"
    calls = [each._replace(correction=1.0) for each in calls] if sets_table else calls
    seconds = [each.seconds for each in timings]
    device = fit_constants(device, calls[:_FITTED_AT_MOST], seconds[:_FITTED_AT_MOST])
    if sets_table:
        tables = defaultdict(list)
        for (plan, _, measured), call in zip(timings, calls, strict=True):
            place = time_correction.place_of(
                plan, call.kinds[0][0].kernel.split_k_groups, call.footprint[-1]
            )
            error = np.log(measured / call_seconds(call, device))
            tables[time_correction.table_of(plan)].append([error, *place])
        arrays = {name: np.float16(rows) for name, rows in tables.items() if name}
        np.savez_compressed(DATA / "cublas" / "h100_errors.npz", **arrays)
        time_correction._tables.cache_clear()
    return device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("timings", type=Path)
    parser.add_argument("--check-only", action="store_true")
    given = parser.parse_args()
    device = presets()[given.preset]
    if given.check_only:
        found = errors(read(given.timings, device, None))
    else:
        fitted = read(given.timings, device, left_out=False)
        device = fit(device, fitted)
        found = errors(read(given.timings, device, left_out=True))
        figures = np.round([np.mean(found["all"]), np.percentile(found["all"], 90)], 4)
        kinds = sorted(name for name, x in found.items() if name not in ("all", "cold") and x[20:])
        hardware = device.calibration.hardware if device.calibration else device.name
        record = Calibration(hardware, len(fitted), len(found["all"]), *figures, tuple(kinds))
        _rewrite(replace(device, calibration=record))
    for name, each in sorted(found.items()):
        print(
            f"{name:<20}{len(each):>6}  mean {np.mean(each):.1%}  p90 {np.quantile(each, 0.9):.1%}"
        )


def _rewrite(device: emugpu.Device) -> None:
    file = DATA / "presets" / f"{device.name}.json"
    changed = {name: asdict(device)[name] for name in ("constants", "calibration", "provenance")}
    changed["constants"] = {x: y for x, y in changed["constants"].items() if x in device.provenance}
    file.write_text(json.dumps(json.loads(file.read_text()) | changed, indent=2) + "\n")


if __name__ == "__main__":
    main()
