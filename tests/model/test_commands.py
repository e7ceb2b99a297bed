import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import emugpu
from emugpu.tools.performance import pictures

PROBLEM = "300x2100:2100x500"


def library_plan(**options):
    src, weights = (emugpu.TensorDesc(shape, "f32") for shape in ((300, 2100), (2100, 500)))
    return emugpu.plan(src, weights, **options)


def test_predict_agrees_with_the_library(cli):
    (report,) = json.loads(cli("predict", PROBLEM, "--device", "uhd-630", "--json")[1])[
        "predictions"
    ]
    expected = library_plan(device="uhd-630").predict()
    assert (report["seconds"], report["limit"]) == (expected.seconds, expected.limit)
    assert report["breakdown"] == expected.breakdown
    assert (report["calibrated"], report["counts"]["launches"]) == (False, 3)


@pytest.mark.parametrize(
    "arguments",
    [
        ("predict", PROBLEM),
        ("predict", "Nx8:8xN", "--sweep", "N=8:16"),
        ("tune", PROBLEM),
        ("trace", PROBLEM, "-o", "t.json"),
    ],
)
def test_every_report_says_uncalibrated(cli, arguments):
    assert "uncalibrated" in cli(*arguments)[1]


def test_predict_prints_how_a_convolution_was_lowered(cli):
    from emugpu.cli.problem_options import problem_spec

    notes = problem_spec("mb1ic64ih56oc64kh3ph1", {}).notes
    out = cli("predict", "mb1ic64ih56oc64kh3ph1")[1]
    assert notes
    assert all(text in out for _, text in notes)


def test_a_sweep_over_two_devices(cli):
    devices = ("--device", "uhd-630", "--device", "dg1")
    out = cli("predict", "Nx64:64xN", "--sweep", "N=100:300:100", *devices, "--json")[1]
    found = [(x["counts"]["multiply_adds"], x["device"]) for x in json.loads(out)["predictions"]]
    assert found == [(64 * n * n, name) for n in (100, 200, 300) for name in devices[1::2]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("predict", "Nx8:8x8", "--sweep", "8:16"), "such as N=64"),
        (("predict", "8x8:8x8", "--sweep", "N=8:16"), "has no N"),
        (("predict", "Nx8:8x8", "--sweep", "N=16:8"), "FIRST <= LAST"),
        (("predict", "Nx8:8x8", "--sweep", "N=1:999999999:1"), "at most 4,096"),
        (("predict", PROBLEM, "--chart", "c.png"), "draws a sweep"),
        (("predict", PROBLEM, "--roofline", "r.gif"), "ends in .png"),
        (("predict", PROBLEM, "--roofline", "missing/r.png"), "cannot write"),
        (("predict", "0x8:8x8", "--tile-map", "m.png"), "nothing to draw"),
        (("predict", PROBLEM, "--impl", "ref_gemm", "--tile-map", "m.png"), "no tiles"),
        (("predict", PROBLEM, "--strategy", "big"), "expected one of 8x4x64-2x8"),
        (("predict", PROBLEM, "--device", "nowhere"), "unknown device"),
        (("trace", "65536x65536:65536x65536", "-o", "t.json"), "and 250,000 fit"),
        (("tune", PROBLEM, "--backend", "opencl"), "add --measure"),
        (("calibrate", "--timings", "t.csv", "-o", "d.json"), "needs --device"),
    ],
)
def test_bad_usage_is_explained_and_writes_nothing(cli, arguments, message):
    status, out, error = cli(*arguments)
    assert (status, out) == (2, "")
    assert message in error
    assert not list(Path().iterdir())


def test_pictures_are_written(cli):
    Path("d.json").write_text(
        r'{"format_version": 1, "name": "_$\\frac$", "arch": "gen9", "eu_count": 24, '
        '"clock_mhz": 1000, "memory_gbs": 30, "cache_kb": 768}'
    )
    sweep = ("Nx64:64xN", "--sweep", "N=16:512", "--device", "d.json")
    assert cli("predict", *sweep, "--chart", "c.png", "--roofline", "r.svg")[0] == 0
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")
    assert r"_$\frac$ (uncalibrated)" in Path("r.svg").read_text().replace(r"\$", "$")


def test_the_map_covers_the_result_with_the_plans_groups():
    plan = library_plan(device="uhd-630")
    boxes = [
        path.get_extents() for path in pictures.tile_map(plan).axes[0].collections[0].get_paths()
    ]
    assert len(boxes) == plan.predict().counts.work_groups // 3
    covered = np.zeros((300, 500), int)
    for box in boxes:
        covered[int(box.y0) : int(box.y1), int(box.x0) : int(box.x1)] += 1
    assert (covered == 1).all()


def test_a_trace_has_each_group_once_and_none_overlap(cli):
    assert cli("trace", PROBLEM, "-o", "t.json")[0] == 0
    events = json.loads(Path("t.json").read_bytes())["traceEvents"]
    slices = sorted((x["tid"], x["ts"], x["ts"] + x["dur"]) for x in events if x["ph"] == "X")
    prediction = library_plan().predict()
    assert len(slices) == prediction.counts.work_groups + prediction.counts.launches
    assert all(x[0] != y[0] or x[2] < y[1] for x, y in itertools.pairwise(slices))
    assert max(end for _, _, end in slices) == pytest.approx(prediction.seconds * 1e6, abs=0.01)
    names = [x["args"]["name"] for x in events if x["name"] == "process_name"]
    assert "uncalibrated" in names[0]
    assert names[1:] == [f"EUs {first} to {first + 15}" for first in range(0, 96, 16)]


@pytest.mark.parametrize("target", ["uhd-630", "h100"])
def test_the_strategy_that_tune_prints_keeps_the_bits(cli, rng, target):
    out = cli("tune", "40x2100:2100x50", "--device", "uhd-630", "--target", target)[1]
    assert ("Pass device='h100+onednn-2.3'" in out) == (target == "h100")
    target = f"{target}+onednn-2.3"
    strategy = eval(out.split("best: ")[1])
    src, weights = (rng.standard_normal(shape, np.float32) for shape in ((40, 2100), (2100, 50)))
    tuned = emugpu.matmul(src, weights, device=target, strategy=strategy)
    assert tuned.tobytes() == emugpu.matmul(src, weights, device="uhd-630").tobytes()


@pytest.mark.opencl
@pytest.mark.parametrize("faulty", [False, True])
def test_tune_measures_and_checks_bits(cli, monkeypatch, faulty):
    pytest.importorskip("pyopencl")
    from emugpu.tools.performance.tune import TileTrial

    if faulty:
        honest = TileTrial._result
        monkeypatch.setattr(TileTrial, "_result", lambda *x: honest(*x) + (x[2] == "opencl"))
    status, out, error = cli("tune", "20x30:30x40", "--measure", "--top", 1, "--json")
    report = json.loads(out)
    first = report["ranking"][0]
    assert first["measured"]["seconds"] > 0
    assert (status, first["measured"]["same_bits"]) == ((1, False) if faulty else (0, True))
    assert report["best"] == (None if faulty else first["strategy"])
    assert ("bits differ" in error) == faulty
