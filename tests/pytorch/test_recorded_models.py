"""Whole forward passes against an H100's hashes of every logit."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from seeds import seeds

import emugpu

transformers = pytest.importorskip("transformers")

from recorder import models  # noqa: E402

ROOT = Path(__file__).parents[2]
CASES = [
    *models.read_cases(ROOT / "tests/data/h100_models.jsonl.xz"),
    *models.read_cases(ROOT / "tests/data/h100_more_models.jsonl.xz"),
]
PYTHIA = "EleutherAI/pythia-14m"


def named(case):
    fields = ("model", "type", "attention", "experts", "tokens", "generate", "seed")
    return "-".join(str(case[field]) for field in fields if field in case)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=named)
def test_every_logit(case):
    model, inputs = models.build(case)
    assert models.given_digest(model, inputs) == case["given"]
    assert models.first_difference(case, "h100", model, inputs) is None


@pytest.mark.parametrize("seed", seeds(0, len(CASES)))
def test_every_logit_on_every_instruction_set(seed, cpu_paths):
    model, inputs = models.build(CASES[seed])
    for path in cpu_paths(threads=(1 + seed % 5,)):
        assert models.first_difference(CASES[seed], "h100", model, inputs) is None, path


@pytest.mark.slow
@pytest.mark.needs_outside_data
def test_a_pretrained_model_has_its_golden_and_the_readmes_hash(capsys, monkeypatch):
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(PYTHIA, dtype="float16")
        tokenizer = transformers.AutoTokenizer.from_pretrained(PYTHIA)
    except OSError:
        pytest.skip(f"{PYTHIA} cannot be downloaded")
    example = runpy.run_path(str(ROOT / "examples/language_model_bits.py"))
    prompt = tokenizer(example["PROMPT"], return_tensors="pt")
    golden = Path(__file__).parent / "data/pythia_golden.json"
    emugpu.torch.assert_matches_golden(model, **prompt, golden=golden)

    monkeypatch.setattr(sys, "argv", ["language_model_bits.py", "h100"])
    example["main"]()
    on_card = re.search(r"bits\.py cuda.*`(\w{16})`", (ROOT / "README.md").read_text("utf-8"))
    assert capsys.readouterr().out.split()[-1] == on_card[1]
