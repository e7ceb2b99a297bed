"""Each way of installing gives a working program, away from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from driver.programs import COUNT, build_c_program

import emugpu

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.install


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    call("git", "clone", ROOT, "clone", cwd=folder)
    call(sys.executable, "-m", "build", "--outdir", folder, "clone", cwd=folder)
    return {
        "wheel": f"{next(folder.glob('*.whl'))}[pocl]",
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+{ROOT.as_uri()}",
    }


def test_the_wheel_is_under_8_mb(sources):
    assert Path(sources["wheel"].removesuffix("[pocl]")).stat().st_size < 8 * 10**6


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_installs_and_multiplies(sources, kind, tmp_path, rng):
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    call("env/bin/pip", "install", sources[kind], cwd=tmp_path)
    a, b = rng.standard_normal((2, 70, 70), np.float32)
    np.save(tmp_path / "A.npy", a)
    np.save(tmp_path / "B.npy", b)
    for backend in ["emulator", "opencl"] if kind == "wheel" else ["emulator"]:
        arguments = f"run A.npy B.npy -o C.npy --device uhd-630 --json --backend {backend}"
        report = json.loads(call("env/bin/emugpu", *arguments.split(), cwd=tmp_path))
        assert report["impl"] == "nocopy"
        assert np.array_equal(np.load(tmp_path / "C.npy"), emugpu.matmul(a, b, device="uhd-630"))
    (tmp_path / "count.zebin").write_bytes(COUNT)
    program = (build_c_program(tmp_path), "count.zebin", 32)
    printed = call("env/bin/emugpu", "exec", "--device=arc-b580", "--", *program, cwd=tmp_path)
    assert printed.endswith("100 ... 131\n")
    assert "uhd-630" in call(
        "env/bin/emugpu", "predict", "64x64:64x64", "--device=uhd-630", cwd=tmp_path
    )
