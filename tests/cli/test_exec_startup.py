"""How `emugpu exec` enters a program's Pythons. None of these tests needs PyTorch."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from emugpu.cli.commands import exec as exec_command
from emugpu.cli.main import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="exec needs Linux")


def under(device, *words, options=()):
    return [sys.executable, "-m", "emugpu", "exec", "--device", device, *options, "--", *words]


def run(command, **variables):
    environment = {name: x for name, x in os.environ.items() if name != "PYTHONPATH"} | variables
    root = Path(__file__).parents[2]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=120, cwd=root, env=environment
    )


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    venv.create(folder := tmp_path_factory.mktemp("bare"), symlinks=True)
    return folder / "bin" / "python"


def importing_torch(folder, version="2.13.0"):
    """A script, beside a stand-in for PyTorch, that does without it if it cannot be imported."""
    (folder / "torch.py").write_text(f"__version__ = {version!r}")
    script = "try:\n import torch\nexcept ImportError:\n exit('skipped')\nprint(torch.__version__)"
    (folder / "script.py").write_text(script)
    return folder / "script.py"


def test_the_users_sitecustomize_and_path_work_also_when_nested(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.ran = getattr(sys, 'ran', 0) + 1")
    script = """if True:
        import json, os, sys, sitecustomize
        loaded = [x for x in sys.modules if x.startswith(("emugpu", "numpy"))]
        watchers = [x for x in sys.meta_path if type(x).__name__ == "_Watcher"]
        print(json.dumps([sys.ran, sitecustomize.__file__, sys.path, loaded]))
        print(len(watchers), os.environ.get("EMUGPU_EXEC"))"""
    program, path = [sys.executable, "-c", script], f"{tmp_path}::/nowhere"
    plain = run(program, PYTHONPATH=path).stdout.splitlines()
    nested = run(under("h100", *under("a100", *program)), PYTHONPATH=path).stdout.splitlines()
    assert json.loads(plain[0])[:2] == [1, str(tmp_path / "sitecustomize.py")]
    assert nested[0] == plain[0]
    assert nested[1].startswith('1 cuda:{"device": "a100"')


def test_openmp_threads_sleep_unless_the_user_says_otherwise(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    program = under("h100", "printenv", "OMP_WAIT_POLICY")
    assert run(program).stdout == "passive\n"
    assert run(program, OMP_WAIT_POLICY="active").stdout == "active\n"


def test_an_error_in_the_users_sitecustomize_is_still_shown(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import no_such_module")
    done = run(under("h100", sys.executable, "-c", "pass"), PYTHONPATH=str(tmp_path))
    assert done.stderr.count("No module named 'no_such_module'") == 2  # emugpu's, and the program's


def test_without_emugpu_a_python_still_runs_under_an_intel_gpu(bare_python, tmp_path):
    done = run(under("arc-b580", bare_python, importing_torch(tmp_path)))
    assert (done.returncode, done.stdout, done.stderr) == (0, "2.13.0\n", "")


@pytest.mark.parametrize(
    ("version", "advice"),
    [("2.13.0", "install emugpu in that environment too"), ("2.4.1+cu121", "install 2.9 or later")],
)
def test_a_python_that_cannot_get_cuda_fails_by_name(bare_python, tmp_path, version, advice):
    done = run(under("h100", bare_python, importing_torch(tmp_path, version)))
    assert (done.returncode, done.stdout) == (1, "")
    assert f"emugpu exec cannot give {bare_python} a virtual GPU" in done.stderr
    assert advice in done.stderr


def test_a_pytorch_that_a_pth_file_imported_is_noticed(tmp_path):
    venv.create(tmp_path, symlinks=True)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    (packages / "early.pth").write_text("import torch")
    done = run(under("h100", tmp_path / "bin" / "python", importing_torch(packages)))
    assert "install emugpu in that environment too" in done.stderr


def test_an_unsupported_triton_is_imported_but_launches_nothing(tmp_path):
    (tmp_path / "triton.py").write_text("__version__ = '3.1.0'\nclass JITFunction: pass")
    script = "import triton; print('imported'); triton.JITFunction().run(1, grid=(1,))"
    done = run(under("h100", sys.executable, "-c", script), PYTHONPATH=str(tmp_path))
    assert (done.returncode, done.stdout) == (1, "imported\n")
    assert "Unsupported: Triton 3.1.0 is not supported" in done.stderr


def test_a_real_gpu_is_hidden_and_one_line_says_so(tmp_path, monkeypatch, capfd):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(exec_command, "_DEVICE_NODES", tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    options = ["--device", "h100", "--report", str(tmp_path / "report.json")]
    with pytest.raises(SystemExit, match="0"):
        main(["exec", *options, "printenv", "CUDA_VISIBLE_DEVICES"])
    printed, said = capfd.readouterr()
    assert printed == "\n"
    assert said.splitlines() == [
        "emugpu: the program gets a virtual h100, and not this machine's NVIDIA GPU",
        "emugpu: 0 s predicted on h100: no operator ran on the GPU",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--device", "h100+onednn-2.3"], "which PyTorch does not use; name the GPU with +cublas"),
        (["--device", "h100", "--check"], "--check watches OpenCL kernels on a virtual Intel GPU"),
    ],
)
def test_a_refusal_comes_before_the_program(options, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["exec", *options, "no-such-program"])
    assert message in capsys.readouterr().err


def test_a_report_refuses_another_gpu_inside_it(tmp_path):
    options = "--report", tmp_path / "report.json"
    done = run(under("h100", *under("a100", "true"), options=options))
    assert (done.returncode, "a report covers one GPU" in done.stderr) == (2, True)
