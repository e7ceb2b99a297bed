"""A card's random numbers, autocast and optimizers, on the GPU that `emugpu exec` shows."""

import json
import lzma
import re
from pathlib import Path

import pytest

import emugpu

pytest.importorskip("torch")

import torch

from recorder.training import calls, outcome

with lzma.open(Path(__file__).parents[1] / "data/h100_training.jsonl.xz") as file:
    RECORDED = [json.loads(line) for line in file]
# PyTorch has changed `trunc_normal_`, and given `rms_norm` a rule, since the card's version.
CHANGED = re.compile(r"trunc_normal_|rms_norm")
NO_CPU_KERNEL = re.compile(r"rrelu\(normal\(f16.*training")
ON_HOST = re.compile(r"\.cpu\(\)|torch\.tensor")
CASES = [x for x in RECORDED if not (CHANGED.search(x["call"]) or NO_CPU_KERNEL.search(x["call"]))]
MISSED = re.compile(
    r"f64|rrelu|poisson|gamma|binomial|dirichlet|50257.*\[0\]\.multinomial\(5"
    r"|'SGD'.*fused=True|'Adam',.*weight_decay=0\..*fused=True"
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def cases(family, quick_step=1):
    """Some of a family's calls as a quick test, and the others as a slow one."""
    chosen = [x for x in CASES if x["family"].startswith(family)]
    others = [x for at, x in enumerate(chosen) if at % quick_step]
    return [
        pytest.param(chosen[::quick_step], id=family),
        pytest.param(others, id=f"{family}, the others", marks=pytest.mark.slow),
    ]


def differing(lines, fields=("error", "result", "types", "strides", "offset")):
    outcomes = ((line, outcome(line)) for line in lines)
    return [x["call"] for x, ours in outcomes if any(ours.get(f) != x.get(f) for f in fields)]


def test_the_recorder_makes_these_calls():
    assert calls() == [(x["family"], x["call"]) for x in RECORDED]


@pytest.mark.parametrize("lines", [*cases("random", 7), *cases("optimizers", 23)])
def test_the_known_calls_have_the_cards_bits(lines, h100):
    assert differing(x for x in lines if not MISSED.search(x["call"])) == []
    assert {x.op for x in h100.missed} <= {"multinomial"}  # from a long row, which can vary


@pytest.mark.slow
def test_the_other_calls_are_missed_but_leave_the_cards_offset(h100):
    for line in (x for x in CASES if x["family"] != "autocast" and MISSED.search(x["call"])):
        with emugpu.torch.emulate("h100") as report:
            assert differing([line], ("types", "strides", "offset")) == []
        assert report.missed or differing([line]) == []


@pytest.mark.parametrize("lines", cases("attention masks", 29))
def test_attention_drops_the_cards_weights(lines, h100):
    assert differing(lines) == []


def test_dropout_inside_other_operators_leaves_the_cards_offset_and_layout(h100):
    lines = [x for x in CASES if x["family"] == "dropout inside"]
    assert differing(lines, ("error", "types", "strides", "offset")) == []
    assert differing(x for x in lines if "checkpoint" in x["call"]) == []


@pytest.mark.parametrize("lines", cases("autocast", 3))
def test_autocast_gives_the_cards_types(lines, h100):
    # CUDA's `trace` calls `sum`, which has a rule.
    assert differing((x for x in lines if "trace" not in x["call"]), ("error", "types")) == []


@pytest.mark.slow
def test_under_autocast_what_is_called_exact_has_the_cards_bits(h100):
    exact = []
    for line in (x for x in CASES if x["family"] == "autocast" and not ON_HOST.search(x["call"])):
        with emugpu.torch.emulate("h100", compare=False) as report:
            wrong = differing([line])
        exact += [wrong] * report.exact
    assert list(filter(None, exact)) == []
    assert len(exact) > 400


def test_an_empty_parameter_leaves_the_other_norms_as_they_are():
    with emugpu.torch.emulate("h100") as report:
        torch.manual_seed(0)
        tensors = [torch.randn(100_000, device="cuda") for _ in range(16)]
        alone = torch.stack(torch._foreach_norm(tensors))
        empty, *others = torch._foreach_norm([tensors[0][:0], *tensors])
        assert (empty.item(), torch.stack(others).tolist()) == (0, alone.tolist())
    assert {x.op: x.calls for x in report.operators}["_foreach_norm"] == 2
