"""An H100's hashes of PyTorch's operators that are not products."""

import json
import lzma
from pathlib import Path

import pytest

import emugpu

pytest.importorskip("torch")

from recorder.cuda_calls import call_digest, call_inputs, tensors_digest

with lzma.open(Path(__file__).parents[1] / "data/h100_cuda_operators.jsonl.xz") as file:
    CASES = [json.loads(line) for line in file]
PARTS = 40


@pytest.mark.parametrize(
    "part", [0, *(pytest.param(part, marks=pytest.mark.slow) for part in range(1, PARTS))]
)
def test_every_call_has_the_cards_bits(part, cpu_paths):
    cases = CASES[part::PARTS]
    inputs = [call_inputs(case) for case in cases]
    assert [tensors_digest(x.values()) for x in inputs] == [case["given"] for case in cases]
    for setting in cpu_paths(threads=(1, 3)):
        with emugpu.torch.emulate("h100", strict=True) as report:
            for case, given in zip(cases, inputs, strict=True):
                # The first call of a kind and the later ones take different paths.
                found = {call_digest(case, given), call_digest(case, given)}
                assert found == {case["result"]}, (setting, case)
        assert report.exact, str(report)
