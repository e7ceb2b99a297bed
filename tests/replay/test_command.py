"""`emugpu replay`, and the lines that `EMUGPU_VERBOSE` writes for it."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest

import emugpu
from emugpu import Binary, Dropout, Eltwise, PRelu, Sum, TensorDesc
from emugpu.cli.main import main
from emugpu.planning.dispatch import dispatch
from emugpu.tools.replay.tally import tally_log

CPU_LOG = Path(__file__).parent / "onednn_3_cpu.log"
HEAD = "onednn_verbose,v1,primitive,exec,gpu,matmul,jit:gemm:any,undef"
INT8 = "src:u8::blocked:ab:64x1:f0 wei:s8::blocked:ba:1x64:f0 dst:s32::blocked:ab::f0"
HALF = "src:f16::blocked:ab::f0 wei:f16::blocked:ab::f0 dst:f16::blocked:ab::f0"
LINES = [
    f"{HEAD},{HALF},,,8x32:32x4,1.5",
    f"{HEAD},{INT8},,,256x51:51x256,2",
    f"{HEAD},{HALF},,,8x32:32x4,2.5",
    f"{HEAD},{HALF.replace('wei:f16', 'wei:f64')},,,8x32:32x4,8",
    f"{HEAD},[/red]\x1b",
    "onednn_verbose,v1,primitive,exec,gpu,softmax,x,forward_inference,src:f16,,axis:1,8x4,16",
]
TEXT = "".join(f"{line}\n" for line in LINES)


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "app.log"
    path.write_text(TEXT)
    return path


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        captured = capsys.readouterr()
        assert stopped.value.code == status, captured
        text = captured.err if status else captured.out
        return json.loads(text) if "--json" in arguments else text

    return run


def test_the_report(cli, log):
    report = cli("replay", log, "--device", "dg1", "--json")
    assert [report[key] for key in ("calls", "unsupported", "unreadable")] == [4, 1, 1]
    assert (report["device"], report["calibrated"]) == ("dg1", False)
    assert report["logged_seconds"] == pytest.approx(6e-3)
    half, int8 = sorted(report["problems"], key=lambda entry: entry["first_line"])
    assert (half["calls"], half["impl"], half["logged_impls"]) == (2, "nocopy", ["jit:gemm:any"])
    plan = emugpu.plan(TensorDesc((8, 32), "f16"), TensorDesc((32, 4), "f16"), device="dg1")
    assert half["predicted_seconds"] == pytest.approx(2 * plan.predict().seconds)
    assert report["predicted_seconds"] == half["predicted_seconds"] + int8["predicted_seconds"]
    assert [hazard["name"] for hazard in int8["hazards"]] == ["k_tail_leak"]
    assert report["other_primitives"][0]["logged_seconds"] == pytest.approx(16e-3)


def test_the_text_names_everything(cli, log):
    text = cli("replay", log)
    for expected in (
        "hazard, line 2: k_tail_leak",
        "unsupported, line 4: wei is f64",
        "unreadable, line 5:",
        r"[/red]\x1b",
        "not a product: softmax, 1 call, 16.000 ms",
        "ms on iris-xe-96 (uncalibrated)",
    ):
        assert expected in text
    assert "k_tail_leak" not in cli("replay", log, "--device", "uhd-630")


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.rstrip("\n").encode(),
        "".join(f"2024-05-01 10:00:00,123 [INFO] rank 0: {line}\n" for line in LINES).encode(),
        "".join(f"Gerät µ| {line}  \n" for line in LINES).encode("cp1252"),
    ],
)
def test_how_the_log_was_saved_changes_nothing(cli, log, saved):
    expected = cli("replay", log, "--json")
    log.write_bytes(saved)
    assert cli("replay", log, "--json") == expected


@pytest.mark.parametrize("arguments", [["-"], []])
def test_a_pipe(cli, log, monkeypatch, arguments):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    assert cli("replay", *arguments, "--json") == cli("replay", log, "--json")


def test_bad_input_exits_with_2_and_writes_nothing(cli, log, tmp_path):
    assert "nowhere.log" in cli("replay", tmp_path / "nowhere.log", status=2)
    assert "unknown device" in cli("replay", log, "--device", "nope", status=2)
    assert "overwrite the input" in cli("replay", log, "--batch", log, status=2)
    assert log.read_text() == TEXT
    log.write_text("nothing of oneDNN's")
    assert "no oneDNN verbose line" in cli("replay", log, "--batch", tmp_path / "batch", status=2)
    assert list(tmp_path.iterdir()) == [log]


def test_what_a_forced_implementation_declines_is_unsupported(cli):
    report = cli("replay", CPU_LOG, "--impl", "nocopy", "--json")
    assert 0 < report["unsupported"] < report["calls"] == 150
    assert {entry["impl"] for entry in report["problems"]} == {"nocopy"}


def test_running_a_real_log(cli, monkeypatch):
    monkeypatch.setenv("EMUGPU_VERBOSE", "1")
    for entry in cli("replay", CPU_LOG, "--run", "--json")["problems"]:
        assert entry["run"]["seconds"] > 0
        if not entry["types"].endswith("8:f16"):  # Random 8-bit sums overflow f16.
            is_float = "f" in entry["types"].split(":")[-1]
            assert entry["run"]["relative_error"] < (0.01 if is_float else 0.3), entry


def test_the_back_end_changes_no_prediction_and_no_error(cli, log, backend):
    log.write_text(LINES[0])
    [expected] = cli("replay", log, "--run", "--json")["problems"]
    [got] = cli("replay", log, "--run", "--backend", backend, "--json")["problems"]
    assert got["predicted_seconds"] == expected["predicted_seconds"]
    assert got["run"]["relative_error"] == expected["run"]["relative_error"]


def test_a_problem_too_large_to_run_is_still_predicted(cli, log):
    log.write_text(f"{HEAD},{HALF},,,9000000x9000000:9000000x9000000,1\n{LINES[0]}\n")
    huge, small = cli("replay", log, "--run", "--json")["problems"]
    assert "memory" in huge["run"]["refused"]
    assert small["run"]["refused"] is None
    assert "not run, line 1:" in cli("replay", log, "--run")


def test_the_batch_file_passes_benchdnn(cli, log, tmp_path):
    batch = tmp_path / "batch"
    cli("replay", log, "--batch", batch)
    first, _, comment = batch.read_text().splitlines()
    assert first.endswith(" 8x32:32x4_nline1*2")
    assert comment.startswith("# line 4, 1 x matmul")
    assert "tests:2 passed:2" in cli("benchdnn", "--matmul", f"--batch={batch}")

    distinct = len(cli("replay", CPU_LOG, "--batch", batch, "--json")["problems"])
    lines = batch.read_text().splitlines()
    assert len(lines) == distinct
    cases = sum(not line.startswith("#") for line in lines)
    summary = cli("benchdnn", "--matmul", f"--batch={batch}")
    assert f"tests:{cases} passed:{cases}" in summary


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("src", "weights", "options"),
    [
        (ones(5, 8, dtype="f2"), ones(3, 8, dtype="f2").T, {"bias": ones(3, dtype="f2")}),
        (ones(8), ones(2, 8, 3), {"output_scale": 0.1}),
        (ones(5, 16)[:, ::2], ones(8, 9)[:, :3], {"out": ones(3, 5).T, "post_ops": [Sum(2, 1)]}),
        (ones(5, 8)[::-1], np.broadcast_to(ones(3), (8, 3)), {}),
        (ones(5, 2, 8).transpose(1, 0, 2), ones(8, 3), {"bias": ones(2, 1, 3)}),
        (ones(0, 8), ones(8, 3), {}),
        (ones(5, 8, dtype="u1"), ones(8, 3, dtype="i1"), {"zero_points": {"src": 7, "dst": -3}}),
        (ones(5, 8), ones(8, 3), {"scales": {"weights": ones(3), "dst": 1e20}}),
        (ones(5, 8), ones(8, 3), {"post_ops": [Eltwise("clip", 0, 3e38, 2), Eltwise("swish")]}),
        (ones(5, 8), ones(8, 3), {"post_ops": [Binary("add", ones(5, 1)), PRelu(ones(3))]}),
        (ones(5, 8), ones(8, 3), {"dropout": Dropout(0.5, 0)}),
    ],
)
def test_our_own_lines_give_the_same_plan(src, weights, options, monkeypatch, capsys):
    emugpu.matmul(src, weights, **options)
    assert capsys.readouterr().out == ""
    monkeypatch.setenv("EMUGPU_VERBOSE", "1")
    for _ in range(2):
        emugpu.matmul(src, weights, **options)
    [(problem, work)] = tally_log(capsys.readouterr().out.splitlines()).problems.items()

    plan = emugpu.plan(src, weights, **options)
    replayed = dispatch(problem, plan.device)
    assert (work.timed_calls, list(work.impls)) == (2, [f"emugpu:{plan.impl}"])
    assert problem.dst.shape == plan.problem.dst.shape
    for field in ("impl", "arithmetic", "strategy", "hazards"):
        assert getattr(replayed, field) == getattr(plan, field)


def test_every_way_in_is_logged(monkeypatch, capsys, backend):
    monkeypatch.setenv("EMUGPU_VERBOSE", "1")
    a = ones(4, 4)
    emugpu.gemm(a, a, a, beta=2, backend=backend)
    emugpu.plan(a, a, backend=backend).run(a, a)
    emugpu.einsum("ij,kj->ik", a, a, backend=backend)
    emugpu.conv(ones(1, 2, 5), ones(3, 2, 2), backend=backend)
    tally = tally_log(capsys.readouterr().out.splitlines())
    assert (len(tally.problems), tally.unreadable) == (4, 0)
