"""No output replaces an input or another output, and streams are written, not replaced."""

import io
import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

DEVICE = json.dumps({"format_version": 1, "name": "mine", "arch": "xe_lp", "eu_count": 80})


@pytest.mark.parametrize("output", ["my.json", "./my.json", "soft.json", "hard.json"])
@pytest.mark.parametrize("command", ["trace 4x4:4x4 -o", "run 4x4:4x4 -o", "replay --batch"])
def test_an_input_is_never_replaced(cli, command, output):
    Path("my.json").write_text(DEVICE)
    os.symlink("my.json", "soft.json")
    os.link("my.json", "hard.json")
    assert "overwrite the input" in cli(f"{command} {output} --device my.json", status=2)
    assert Path("my.json").read_text() == DEVICE


def test_the_environments_device_is_an_input(cli, monkeypatch):
    Path("my.json").write_text(DEVICE)
    monkeypatch.setenv("EMUGPU_DEVICE", "my.json")
    assert "overwrite the input" in cli("trace 4x4:4x4 -o my.json", status=2)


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
