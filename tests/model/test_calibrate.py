"""Calibration, on timings that the model itself made with other constants."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import pytest

from emugpu.devices.files import presets, read_device
from emugpu.errors import InvalidProblem
from emugpu.formats.timings import read_timings, timings_text
from emugpu.planning.prediction import predict_seconds
from emugpu.tools.performance import fit, suite
from emugpu.tools.performance.accuracy import by_problem, plan_of, samples_of

START = presets()["uhd-630"]
TRUTH = replace(START, constants={"launch_us": 30, "f32_efficiency": 0.7, "f16_efficiency": 0.5})
FROM_FILE = ("calibrate", "--device", "uhd-630", "--timings", "t.csv", "-o", "d.json")


@pytest.fixture(scope="module")
def timings():
    problems = itertools.islice(suite.draw_problems(0, {"f32": 2**32, "f16": 2**32}), 40)
    return [replace(each, seconds=predict_seconds(plan_of(each, TRUTH))) for each in problems]


def test_the_fit_finds_the_constants(cli, timings):
    Path("t.csv").write_text(timings_text(timings))
    status, out, _ = cli(*FROM_FILE, "--name", "mine", "--json")
    assert status == 0
    device, held_out = read_device(Path("d.json")), json.loads(out)["held_out"]
    for name in ("launch_us", "f32_efficiency", "f16_efficiency"):
        assert getattr(device.constants, name) == pytest.approx(
            getattr(TRUTH.constants, name), 0.03
        )
        assert device.provenance[name] == "fitted"
    assert device.constants.int8_efficiency == START.constants.int8_efficiency
    assert "int8_efficiency" not in device.provenance
    assert (device.calibration.fitted_problems, held_out["problems"]) == (30, 10)
    assert held_out["model"]["mean"] < 0.01 < held_out["roofline"]["mean"]
    assert (device.arch, device.hw_threads) == (START.arch, START.hw_threads)
    predicted = cli("predict", "64x64:64x64", "--device", "d.json")[1]
    assert predicted.startswith("Predicted time on mine: ")
    assert "accuracy    calibrated on" in predicted


def test_tune_calls_only_the_stock_tiles_calibrated(cli, timings):
    Path("t.csv").write_text(timings_text(timings))
    assert cli(*FROM_FILE)[0] == 0
    ranking = json.loads(cli("tune", "200x768:768x3072", "--device", "d.json", "--json")[1])[
        "ranking"
    ]
    assert {(x["stock"], x["calibrated"]) for x in ranking} == {(True, True), (False, False)}


@pytest.mark.parametrize(("impl", "is_named"), [("nocopy", True), ("nosuch", False)])
def test_a_gpus_other_preset_is_named_if_it_takes_the_timing(timings, impl, is_named):
    with pytest.raises(InvalidProblem) as raised:
        samples_of([replace(timings[0], impl=impl)], presets()["h100"])
    assert str(raised.value).endswith("the device is h100+onednn-2.3") == is_named


def test_a_spreadsheet_may_sort_and_save_the_file(cli, timings):
    Path("t.csv").write_text(timings_text(timings))
    assert cli(*FROM_FILE)[0] == 0
    clean = Path("d.json").read_bytes()
    saved = timings_text(timings[::-1]).replace(",", ";").replace(".", ",")
    Path("t.csv").write_text(saved, encoding="utf-8-sig", newline="\r\n")
    assert cli(*FROM_FILE)[0] == 0
    assert Path("d.json").read_bytes() == clean


def test_held_out_timings_take_no_part_in_the_fit(timings):
    fitted, held_out = fit.split(samples_of(timings * 2, START))
    assert not by_problem(fitted).keys() & by_problem(held_out).keys()
    slower = [each._replace(seconds=2 * each.seconds) for each in held_out]
    honest, misled = (fit.calibrate(START, fitted, x, "test")[0] for x in (held_out, slower))
    assert honest.constants == misled.constants
    assert misled.calibration.mean_error == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rows: rows[:5] * 10, "too few timings: they cover 5 different problems"),
        (lambda rows: [], "too few timings"),
        (lambda rows: [replace(x, seconds=x.seconds / 1e3) for x in rows], "times the peak rate"),
        (lambda rows: [replace(rows[0], strategy="1x1x1-1x1"), *rows], "line 2: uhd-630 has no"),
    ],
)
def test_a_failure_leaves_the_old_file(cli, timings, edit, message):
    Path("t.csv").write_text(timings_text(edit(timings)))
    Path("d.json").write_text("old")
    status, _, error = cli(*FROM_FILE)
    assert (status, message in error) == (2, True)
    assert Path("d.json").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["d.json", "t.csv"]


def test_an_interruption_leaves_the_old_file(cli, timings, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(fit, "call_seconds", interrupt)
    Path("t.csv").write_text(timings_text(timings))
    Path("d.json").write_text("old")
    assert cli(*FROM_FILE)[0] == 130
    assert Path("d.json").read_text() == "old"
    assert len(list(Path().iterdir())) == 2


def test_the_files_must_be_apart(cli, timings):
    for name in ("t.csv", "same.csv"):
        Path(name).write_text(timings_text(timings))
    assert "also among those to fit" in cli(*FROM_FILE, "--held-out", "same.csv")[2]
    assert "overwrite the input" in cli(*FROM_FILE[:-1], "t.csv")[2]
    assert len(read_timings(Path("t.csv"))) == len(timings)


@pytest.mark.slow
@pytest.mark.opencl
def test_calibrating_the_opencl_device(cli):
    pytest.importorskip("pyopencl")
    status, out, _ = cli("calibrate", "-o", "d.json", "--problems", 24, "--save-timings", "t.csv")
    assert (status, "held out" in out) == (0, True)
    assert (
        len(by_problem(samples_of(read_timings(Path("t.csv")), read_device(Path("d.json"))))) == 24
    )
    out = cli("tune", "64x64:64x64", "--device", "d.json", "--measure", "--json")[1]
    # The host's timings decide the order, and whether the search finds a faster, untimed tile.
    report = json.loads(out)
    assert report["default"]["calibrated"]
    assert {x["calibrated"] for x in report["ranking"] if x["stock"]} == {True}
    assert not any(x["calibrated"] for x in report["ranking"] if not x["stock"])
