"""The shipped example: the real oneDNN, behind Khronos's ICD loader, with no compiler."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from driver.programs import under_exec

EXAMPLE = Path(__file__).parents[2] / "examples/onednn_matmul.py"


@pytest.mark.intel
def test_a_matmul_needs_no_compiler():
    variables = {"LD_LIBRARY_PATH": os.environ["EMUGPU_TEST_ONEDNN"], "EMUGPU_OCLOC": "/nowhere"}
    command = under_exec(sys.executable, EXAMPLE, "arc-b580")
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("8192 of 8192 results equal emugpu.matmul's\n", "")
