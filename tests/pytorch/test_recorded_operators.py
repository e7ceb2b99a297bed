"""The bridge beside the hashes of real cards. No miss may be called measured."""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from seeds import seeds

import emugpu
from emugpu.devices.files import as_device
from emugpu.devices.survey import survey_of
from recorder import cases

pytest.importorskip("torch")
from recorder.operators import digest, evaluate, switched

DATA = Path(__file__).parents[1] / "data"
slow = pytest.mark.slow


def recorded(name):
    return [json.loads(line) for line in (DATA / f"{name}.jsonl").read_text().splitlines()]


def outcome(line, card="h100"):
    """Whether the bridge has the card's bits, and whether it says that they are measured."""
    with emugpu.torch.emulate(card, compare=False, strict=True) as report:
        is_exact = digest(evaluate(line)) == line["sha256"]
    return is_exact, {layer.evidence.level for layer in report.layers} == {"measured"}


@pytest.mark.parametrize(
    ("pattern", "count"),
    [
        (r"^addmm\(b?f16\(.*\), b?f16\(\d+, 64\)", 106),
        (r"^addmm\(f32\(.*\), f32\(128, 64\)", 24),
        (r"^(b?f16.*addmm_|baddbmm\(b?f16|addmv)", 14),
        (r"^_addmm_activation\(b?f16(?!.*gelu)", 16),
        (r"^(mv|dot)\(f16", 6),
        (r"^_grouped_mm\(b?f16", 8),
        (r"^conv.*\((32|64|16|8), 1, ", 78),
        (r"^_weight_int8pack_mm", 9),
        (r"^_weight_int4pack_mm", 30),
        (r"^_scaled_mm(?!.*f32\(2, 4\))", 49),
    ],
)
def test_the_calls_whose_kernel_is_known_are_exact(pattern, count):
    lines = [line for line in recorded("h100_operators") if re.search(pattern, line["call"])]
    assert [line for line in lines if not outcome(line)[0]] == []
    assert len(lines) == count


@slow
@pytest.mark.parametrize(
    ("name", "least_exact", "least_measured"),
    [
        ("h100_operators", 446, 299),
        ("h100_everyday", 448, 359),
        ("h200_operators", 590, 493),
        ("h200_views", 51, 43),
    ],
)
def test_no_miss_is_called_measured(name, least_exact, least_measured):
    found = [(*outcome(line, name[:4]), line) for line in recorded(name)]
    assert [line for is_exact, is_measured, line in found if is_measured > is_exact] == []
    assert sum(each[0] for each in found) >= least_exact
    assert sum(each[1] for each in found) >= least_measured


@pytest.mark.parametrize("seed", seeds(0, 10))
@pytest.mark.parametrize("card", ["h100", "h200"])
def test_everyday_products_that_nothing_was_fitted_to(card, seed):
    """The first half of them: `python -m recorder.everyday check` takes them all."""
    for name, share, least in (("everyday_unseen", 90, 86), ("odd_widths", 45, 36)):
        lines = recorded(f"{card}_{name}")[seed * share :][:share]
        found = [(*outcome(line, card), line) for line in lines]
        assert [line for is_exact, is_measured, line in found if is_measured > is_exact] == []
        assert sum(is_exact for is_exact, _, _ in found) >= least


@pytest.mark.parametrize(("value", "level"), [(":4096:8", "measured"), (":16:8", "predicted")])
def test_a_smaller_workspace_changes_the_kernels(value, level, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", value)
    line = {"seed": 0, "call": "f32(8, 256) @ f32(256, 256)", "switch": "", "sha256": ""}
    assert outcome(line)[1] == (level == "measured")
    assert outcome(line | {"call": "_int_mm(s8(32, 256), s8(64, 256).T)"})[1]

    small = replace(survey_of("h100"), software="PyTorch 2.11, CUBLAS_WORKSPACE_CONFIG=:16:8")
    assert outcome(line, replace(as_device("h100"), survey=small))[1] == (value == ":16:8")


@slow
def test_the_bridge_is_exact_wherever_matmul_is():
    from recorder.check import outcome as outcome_of_matmul

    for line in recorded("h100_cublas_forms"):
        case = cases.Case(**{name: line[name] for name in cases.Case._fields if name in line})
        with (
            switched("tf32"),  # these three put back what the case sets
            switched("wide f16 parts"),
            switched("wide bf16 parts"),
            emugpu.torch.emulate("h100", compare=False, strict=True) as report,
        ):
            found = hashlib.sha256(cases.result_bytes(case, cases.draw(case), "cpu"))
        if found.hexdigest() != line["sha256"]:
            assert report.layers[0].evidence.level != "measured", line
            assert not outcome_of_matmul(line)[0], line
