"""Whole forward passes against a GPU's hashes of every logit."""

import json
import lzma
from pathlib import Path

import pytest

import emugpu

pytest.importorskip("transformers")

from recorder import models

DATA = Path(__file__).parents[1] / "data"


def recorded(name):
    with lzma.open(DATA / name) as file:
        return [json.loads(line) for line in file]


def named(case):
    fields = ("model", "type", "attention", "experts", "tokens", "generate", "seed")
    return "-".join(str(case[field]) for field in fields if field in case)


def assert_repeats(case, device, model, inputs):
    with emugpu.torch.emulate(device, compare=False, strict=True):
        found = models.run(case, model, inputs)
    for number, (ours, theirs) in enumerate(zip(found["modules"], case["modules"], strict=False)):
        differing = [name for name in ours if theirs.get(name, ours[name]) != ours[name]]
        assert not differing, f"{differing[0]} is the first to differ, in pass {number}"
    assert found["logits"] == case["logits"]
    assert found.get("generated") == case.get("generated")


@pytest.mark.slow
@pytest.mark.parametrize("case", recorded("h100_models.jsonl.xz"), ids=named)
def test_every_logit(case):
    model, inputs = models.build(case)
    assert models.given_digest(model, inputs) == case["given"]
    assert_repeats(case, "h100", model, inputs)
