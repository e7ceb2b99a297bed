"""What `--sample` and EMUGPU_TEST_NO_SKIPS let a run leave out."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SEEDS_AND_NAMES = """
import pytest
from seeds import seeds

@pytest.mark.parametrize("seed", seeds(2, 6))
def test_random(seed): pass

@pytest.mark.parametrize("name", "abcd")
def test_named(name): pass
"""

SKIPS = """
import pytest

def test_package(): pytest.importorskip("an_absent_package")

@pytest.mark.skipif(True, reason="an absent tool")
def test_tool(): pass

@pytest.mark.needs_hardware
def test_card(): pytest.skip("an absent card")

@pytest.mark.needs_outside_data
def test_lists(): pytest.skip("absent lists")
"""


@pytest.fixture
def outcomes(tmp_path):
    """outcomes(text, *options) runs a file of tests in a folder without .git."""

    def run(text, *options, no_skips=""):
        (tmp_path / "test_it.py").write_text(text)
        variables = {
            "PYTHONPATH": str(Path(__file__).parent),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "EMUGPU_TEST_NO_SKIPS": no_skips,
        }
        command = [sys.executable, "-m", "pytest", "-p", "selection", "-v", *options]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )
        return done.returncode, dict(
            re.findall(r"^test_it.py::test_(\S+) (\w+)", done.stdout, re.M)
        )

    return run


def test_names_always_run_and_seeds_rotate_with_the_sources(outcomes, tmp_path):
    names, samples = {f"named[{name}]" for name in "abcd"}, set()
    for text in ("one", "two", "three", "four"):
        (tmp_path / "README.md").write_text(text)
        ran = set(outcomes(SEEDS_AND_NAMES, "--sample", "2")[1])
        assert names < ran
        samples.add(tuple(sorted(ran - names)))
    assert samples == {tuple(f"random[{seed}]" for seed in range(x, 6, 2)) for x in (0, 1)}


def test_only_hardware_and_outside_data_excuse_a_skip(outcomes):
    skipped = dict.fromkeys(("package", "tool", "card", "lists"), "SKIPPED")
    assert outcomes(SKIPS) == (0, skipped)
    assert outcomes(SKIPS, no_skips="1") == (1, skipped | {"package": "FAILED", "tool": "ERROR"})


def test_a_whole_file_may_not_skip_either(outcomes):
    text = "import pytest\npytest.importorskip('an_absent_package')"
    assert outcomes(text)[0] == pytest.ExitCode.NO_TESTS_COLLECTED
    assert outcomes(text, no_skips="1")[0] == pytest.ExitCode.INTERRUPTED
