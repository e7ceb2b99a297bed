"""`emugpu verify`, `devices` and `compile`."""

import json
import shlex

import numpy as np
import pytest

from emugpu.backends.opencl import offline, source
from emugpu.cli.main import main
from emugpu.devices.files import presets
from emugpu.tools.verify.run import _difference


@pytest.fixture
def run(capsys):
    def command(line):
        with pytest.raises(SystemExit) as exit_:
            main(shlex.split(line))
        return (exit_.value.code, *capsys.readouterr())

    return command


@pytest.mark.opencl
def test_devices(run, session):
    status, out, _ = run("devices --json")
    report = json.loads(out)
    assert status == 0
    assert [row["name"] for row in report["presets"]] == list(presets())
    assert session.dialect.name in report["opencl"][0]["name"]
    assert f"opencl:0      {session.dialect.name}" in run("devices")[1]


@pytest.mark.opencl
def test_verify_passes(run, session):
    status, out, _ = run("verify --only values/f32 --seed 3 --json")
    report = json.loads(out)
    assert (status, report["passed"], report["failed"], report["seed"]) == (0, 2, 0, 3)


@pytest.mark.opencl
@pytest.mark.slow
def test_verify_passes_on_the_groups_that_have_no_other_test(run, session):
    groups = "tiles shapes conv values types split rounding quantized/arc-b580"
    status, out, _ = run(f"verify --only {groups.replace(' ', ' --only ')}")
    assert status == 0
    assert "skipped" not in out


@pytest.mark.opencl
def test_verify_catches_an_unfused_product_and_its_reproducer_repeats_it(run, pretend, monkeypatch):
    pretend()
    fused = source._fixed_text
    unfused = ("return emu_fma(a, b, sum);", "return a * b + sum;")
    monkeypatch.setattr(source, "_fixed_text", lambda kernel: fused(kernel).replace(*unfused))
    status, out, error = run("verify --only values/f32/extreme --seed 5")
    assert (status, error) == (1, "emugpu: 1 of 1 cases failed\n")
    assert "elements differ; at [" in out
    reproducer = next(line for line in out.splitlines() if "emugpu verify" in line)
    assert run(reproducer.replace("emugpu", "", 1))[:2] == (1, out)


@pytest.mark.opencl
def test_verify_does_not_pass_by_skipping(run, pretend):
    pretend(lacks=("subnormal numbers",))
    status, out, _ = run("verify --only values/f32")
    assert status == 2
    assert "2 skipped" in out


@pytest.mark.opencl
@pytest.mark.parametrize(
    ("options", "message"),
    [("--only valu", "the groups are"), ("--backend emulator", "expected opencl")],
)
def test_verify_refuses(options, message, run, session):
    status, _, error = run(f"verify {options}")
    assert status == 2
    assert message in error


def test_a_difference_is_one_of_bits():
    nan, other_nan = np.array([0x7FC00000, 0xFFC00001], np.uint32).view(np.float32)[:, None]
    assert _difference(nan, other_nan) is None
    assert "1 of 1" in _difference(nan, np.zeros(1, np.float32))
    assert "-0.0 (0x80000000)" in _difference(np.float32([-0.0]), np.float32([0.0]))


def test_compile_without_the_offline_compiler(run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("EMUGPU_OCLOC", raising=False)
    status, out, _ = run("compile 512x768:768x3072 --device uhd-630")
    assert status == 0
    assert "#define UNROLL_M 32\n" in out
    assert "__kernel void gemm" in out
    assert "ocloc, Intel's offline compiler, is not installed" in out.splitlines()[-1]


def test_compile_for_another_target(run):
    report = json.loads(run("compile 512x768:768x3072 --dt u8:s8:s32 --target h100 --json")[1])
    assert (report["kernel"], report["machine_code"]) == ("packed", None)
    assert "#define MATRIX_UNITS 1\n" in report["source"]


def test_reading_a_listing():
    listing = """//.kernel gemm
//.spill size 64
_main:
(W)     mov (8|M0)   r2.0<1>:ud  r0.0<1;1,0>:ud   // r99
outer:
        add (8|M0)   r3.0<1>:d   r3.0<8;8,1>:d  1:w
inner:
        send.dc1 (8|M0)  r4  r3
        mad (8|M0)   r5.0<1>:f   r5.0:f  r4.0:f  r4.1:f
(W&f0.0) jmpi        inner
(f0.1)  while (8|M0) outer
"""
    loop = {"send": 1, "mad": 1, "jmpi": 1}
    assert offline.read_listing(listing) == offline.MachineCode(5, 64, 0, 6, loop)
