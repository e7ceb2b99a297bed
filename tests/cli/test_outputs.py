"""No output replaces an input or another output, and streams are written, not replaced."""

import io
import json
import os
import resource
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from emugpu.cli.commands import trace
from emugpu.devices.files import as_device, device_json

DEVICE = json.dumps(device_json(as_device("iris-xe-96")))
LOG = Path(__file__).parents[1] / "replay" / "onednn_3_cpu.log"


@pytest.mark.parametrize("output", ["my.json", "./my.json", "soft.json", "hard.json"])
@pytest.mark.parametrize("command", ["trace 4x4:4x4 -o", "run 4x4:4x4 -o", "replay log --batch"])
def test_an_input_is_never_replaced(cli, command, output):
    Path("my.json").write_text(DEVICE)
    os.symlink(LOG, "log")
    os.symlink("my.json", "soft.json")
    os.link("my.json", "hard.json")
    assert "overwrite the input" in cli(f"{command} {output} --device my.json", status=2)
    assert Path("my.json").read_text() == DEVICE


@pytest.mark.parametrize("name", ["my.svg", "my.svg+onednn-3.13"])
@pytest.mark.parametrize(
    "command",
    [
        "trace 4x4:4x4 -o my.svg",
        "run 4x4:4x4 -o my.svg",
        "trace 4x4:4x4 -o my.svg --device uhd-630 --target {}",
        "predict 4x4:4x4 --roofline my.svg --device uhd-630 --device {}",
        "replay log --batch my.svg --device uhd-630 --logged-on {}",
        "calibrate --timings log -o my.svg --device {}",  # which reads it after opening the output
    ],
)
def test_a_device_file_is_an_input_however_it_is_named(cli, monkeypatch, command, name):
    Path("my.svg").write_text(DEVICE)
    os.symlink(LOG, "log")
    if "{}" not in command:
        monkeypatch.setenv("EMUGPU_DEVICE", name)
    assert "overwrite the input my.svg" in cli(command.format(name), status=2)
    assert Path("my.svg").read_text() == DEVICE
    assert sorted(os.listdir()) == ["log", "my.svg"]


def test_a_file_that_no_argument_names_is_an_input_once_read(cli, monkeypatch):
    Path("notes").write_text("mine")
    monkeypatch.setattr(trace, "trace_json", lambda _: Path("notes").read_text())
    assert "overwrite the input notes" in cli("trace 4x4:4x4 -o notes", status=2)
    assert Path("notes").read_text() == "mine"


def test_standard_input_is_an_input(tmp_path):
    (log := tmp_path / "log").write_bytes(LOG.read_bytes())
    with log.open() as file:
        command = [sys.executable, "-m", "emugpu", "replay", "--batch", log]
        assert subprocess.run(command, stdin=file, capture_output=True).returncode == 2
    assert log.read_bytes() == LOG.read_bytes()


def test_an_earlier_output_is_replaced(cli):
    Path("trace.json").write_text("old")
    cli("trace 4x4:4x4 -o trace.json")
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("moment", "left"), [("terminate()", "old"), ("sys.addaudithook(before_renaming)", "new")]
)
def test_sigterm_leaves_a_whole_file_and_no_draft(tmp_path, moment, left):
    program = f"""if True:
        import pathlib, signal, sys
        from emugpu.system import replacing
        terminate = lambda: signal.raise_signal(signal.SIGTERM)
        before_renaming = lambda event, _: event == "os.rename" and terminate()
        with replacing(pathlib.Path(sys.argv[1])) as file:
            file.write(b"new")
            {moment}
    """
    (output := tmp_path / "output").write_text("old")
    assert subprocess.run([sys.executable, "-c", program, output]).returncode == -signal.SIGTERM
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"output": left}


@pytest.mark.parametrize("rows", [20, 200])  # within the write buffer, and past it
def test_a_failed_write_names_the_file_and_keeps_the_old_one(tmp_path, rows):
    (output := tmp_path / "o.npy").write_text("old")
    done = subprocess.run(
        [sys.executable, "-B", "-m", "emugpu", "run", f"{rows}x8:8x20", "-o", output],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (2, f"emugpu: cannot write {output}: File too large\n")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"o.npy": "old"}


def test_two_outputs_cannot_share_a_file(cli):
    assert "another output" in cli("predict 4x4:4x4 --roofline a.png --tile-map ./a.png", status=2)
    assert not os.listdir()


def test_a_loop_of_links_is_refused(cli):
    os.symlink("loop", "loop")
    assert "cannot write loop" in cli("trace 4x4:4x4 -o loop", status=2)


def test_the_null_device_stays_one(cli):
    assert "error" in cli(f"run 4x4:4x4 -o {os.devnull}")
    assert stat.S_ISCHR(os.stat(os.devnull).st_mode)


def test_a_dash_is_standard_output(tmp_path):
    command = [sys.executable, "-m", "emugpu", "run", "3x4:4x5", "-o", "-"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    assert np.load(io.BytesIO(done.stdout)).shape == (3, 5)
    assert b"against float64" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["trace 4x4:4x4", "explain", "calibrate"])
def test_a_missing_argument_is_named(cli, command):
    """Some pairs of typer and click pass None instead."""
    assert "Missing" in cli(command, status=2)


def test_a_reader_may_leave_before_the_report():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "emugpu", "explain", "4x4:4x4"]
    with open(writer, "wb") as pipe:
        buffered = os.environ | {"PYTHONUNBUFFERED": ""}
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, env=buffered)
    assert (done.returncode, done.stderr) == (0, b"")
