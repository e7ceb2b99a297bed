"""The plugin, in a user's own suite and process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import emugpu
from emugpu.devices.files import device_json, presets

SUITE = """
import numpy as np, pytest, emugpu

a, b = np.ones((256, 64), "u1")[:, :51], np.ones((256, 64), "i1")[:, :51].T
one_call_ms = emugpu.plan(a, b, device="uhd-630").predict().seconds * 1e3

def test_default(emugpu_device):
    assert emugpu.plan(a, b).device == emugpu_device

@pytest.mark.parametrize("emugpu_device", ["hd-530"], indirect=True)
def test_own_choice(emugpu_device):
    assert emugpu_device.name == "hd-530"

def test_unchanged(emugpu_device):
    emugpu.matmul(a, b)

@pytest.mark.emugpu(fail_on_hazard=True)
class TestMarked:
    def test_strict(self):
        emugpu.matmul(a, b)

    @pytest.mark.emugpu(fail_on_hazard=False)
    def test_excused(self):
        emugpu.matmul(a, b)

@pytest.mark.parametrize("calls", [0, 2, 3])
@pytest.mark.emugpu(budget_ms=2.5 * one_call_ms)
def test_budget(calls):
    for _ in range(calls):
        emugpu.matmul(a, b, device="uhd-630")

@pytest.mark.emugpu(budget=1)
def test_misspelt():
    pass
"""


@pytest.fixture
def run_pytest(tmp_path):
    def run(source, *arguments):
        (tmp_path / "test_user.py").write_text(source)
        environment = os.environ | {
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPATH": str(Path(emugpu.__file__).parents[1]),
        }
        command = [sys.executable, "-m", "pytest", "-p", "pytest_emugpu", "-v", "--strict-markers"]
        done = subprocess.run(
            [*command, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        verdicts = dict(re.findall(r"::(test\S+) (PASSED|FAILED|ERROR)", done.stdout))
        return verdicts, done.stdout + done.stderr

    return run


def test_the_marker_and_the_default_device(run_pytest):
    verdicts, output = run_pytest(SUITE)
    assert verdicts == {
        "test_default[iris-xe-96]": "PASSED",
        "test_own_choice[hd-530]": "PASSED",
        "test_unchanged[iris-xe-96]": "PASSED",
        "test_strict": "FAILED",
        "test_excused": "PASSED",
        "test_budget[0]": "FAILED",
        "test_budget[2]": "PASSED",
        "test_budget[3]": "FAILED",
        "test_misspelt": "FAILED",
    }
    for message in ("hazard k_tail_leak", "no emugpu call", "3 x 256x51:51x256", "not budget"):
        assert message in output
    assert "onednn_verbose" not in output


def test_devices_and_hazards_from_the_command_line(run_pytest, tmp_path):
    device = emugpu.Device("gen9", 12, name="mine")
    (tmp_path / "mine.json").write_text(json.dumps(device_json(device)))
    options = [
        "--emugpu-device=uhd-630,dg1",
        "--emugpu-device=mine.json",
        "--emugpu-fail-on-hazard",
    ]
    verdicts, _ = run_pytest(SUITE, *options, "-k", "default or unchanged or excused")
    assert verdicts == {
        **{f"test_default[{name}]": "PASSED" for name in ("uhd-630", "dg1", "mine")},
        **{f"test_unchanged[{name}]": "PASSED" for name in ("uhd-630", "mine")},
        "test_unchanged[dg1]": "FAILED",
        "test_excused": "PASSED",
    }


@pytest.mark.slow
def test_all_is_every_preset(run_pytest):
    verdicts, _ = run_pytest(SUITE, "--emugpu-device=all", "-k", "default")
    assert list(verdicts.values()) == ["PASSED"] * len(presets())


@pytest.mark.slow
def test_an_unknown_device_is_a_usage_error(run_pytest):
    verdicts, output = run_pytest(SUITE, "--emugpu-device=uhd-999")
    assert verdicts == {}
    assert "ERROR: --emugpu-device: unknown device 'uhd-999'" in output


def test_other_suites_import_nothing_of_ours(run_pytest):
    source = "import sys\ndef test_it(): assert not {'emugpu', 'numpy'} & set(sys.modules)"
    assert run_pytest(source)[0] == {"test_it": "PASSED"}


RACES = """
import numpy as np, pytest, emugpu

a, b = np.random.default_rng(0).standard_normal((2, 8, 8192), np.float32)
assert emugpu.plan(a, b.T, device="arc-b580").varies
usual = emugpu.matmul(a, b.T, device="arc-b580")

@pytest.mark.emugpu(race_seeds=2)
def test_bits():
    assert np.array_equal(emugpu.matmul(a, b.T, device="arc-b580"), usual)

@pytest.mark.emugpu(race_seeds=[7])
def test_seed(emugpu_race_seed):
    ours = emugpu.matmul(a, b.T, device="arc-b580")
    seeded = emugpu.matmul(a, b.T, device="arc-b580", race_seed=emugpu_race_seed)
    assert np.array_equal(ours, seeded)
    assert np.array_equal(ours, usual) == (emugpu_race_seed is None)

def test_close(emugpu_device):
    emugpu.testing.assert_close(emugpu.matmul(a, b.T), a, b.T)

def test_other():
    assert np.array_equal(emugpu.matmul(a, b.T, device="arc-b580"), usual)
"""


def test_race_seeds(run_pytest):
    verdicts, _ = run_pytest(RACES, "--emugpu-device=arc-b580", "--emugpu-race-seeds=1")
    assert verdicts == {
        "test_bits[ascending]": "PASSED",
        "test_bits[race1]": "FAILED",
        "test_bits[race2]": "FAILED",
        "test_seed[ascending]": "PASSED",
        "test_seed[race7]": "PASSED",
        "test_close[ascending-arc-b580]": "PASSED",
        "test_close[race1-arc-b580]": "PASSED",
        "test_other": "PASSED",
    }


def test_the_cublas_devices_serve_the_fixture(run_pytest):
    source = """
import numpy as np, emugpu
def test_it(emugpu_device):
    a = np.random.default_rng(0).standard_normal((32, 256)).astype("f2")
    assert emugpu.plan(a, a.T).impl == "cublas"
    emugpu.testing.assert_close(emugpu.matmul(a, a.T), a, a.T)
"""
    verdicts, _ = run_pytest(source, "--emugpu-device=h100,v100")
    assert verdicts == {"test_it[h100]": "PASSED", "test_it[v100]": "PASSED"}
