"""The bridge's convolutions beside an H200's. No miss may be called measured."""

import json
from pathlib import Path

import pytest

import emugpu

pytest.importorskip("torch")
import torch

from recorder.convolutions import Case, convolve, evaluate, operands, samples
from recorder.operators import digest

DATA = Path(__file__).parents[1] / "data"
STEM = Case("f16", True, 1, 3, 64, 224, 7, 2)


def recorded(name, least=0, most=2**40):
    """The lines whose number of multiply-adds is in this range, each with its case."""
    lines = map(json.loads, (DATA / f"{name}.jsonl").read_text().splitlines())
    return [(x, line) for line in lines if least <= (x := Case(*line["case"])).products < most]


def emulated(function, *arguments):
    with emugpu.torch.emulate("h200", compare=False, strict=True) as report:
        return function(*arguments), report.layers[0]


@pytest.mark.parametrize(
    ("least", "most"), [(0, 4 * 10**6), pytest.param(4 * 10**6, 4 * 10**8, marks=pytest.mark.slow)]
)
def test_each_kernel_is_exact_or_named_as_unknown(least, most):
    lines = recorded("h200_convolutions", least, most)
    assert len(lines) > 25
    for case, line in lines:
        result, layer = emulated(evaluate, case)
        if layer.evidence.level != "measured":
            assert "is not known" in layer.evidence.notes[0]
            continue
        assert digest(result) == line["sha256"], case
        result, _ = emulated(convolve, case, *operands(case, cancelling=True))
        assert samples(case, result) == line["samples"], case


@pytest.mark.slow
def test_the_smaller_held_out_layers():
    exact = 0
    for case, line in recorded("h200_convolutions_held_out", most=10**8):
        result, layer = emulated(evaluate, case)
        assert layer.evidence.level != "measured"
        exact += digest(result) == line["sha256"]
    assert exact >= 95


@pytest.mark.parametrize(
    ("switch", "value", "impl", "level"),
    [
        ("enabled", True, "cudnn", "measured"),
        ("enabled", False, "cublas", "assumed"),
        ("benchmark", True, "cudnn", "assumed"),
        ("deterministic", True, "cudnn", "predicted"),
    ],
)
def test_cudnns_switches(switch, value, impl, level):
    image, weights = (each.to("meta") for each in operands(STEM))
    with torch.backends.cudnn.flags(**{"enabled": True, switch: value}):
        _, layer = emulated(torch.conv2d, image, weights, None, 2, 3)
    assert (layer.impl, layer.evidence.level) == (impl, level)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.permute(2, 0, 1).unsqueeze(0),  # the usual way to load one image
        lambda x: x.unsqueeze(0).permute(0, 3, 1, 2),
        lambda x: x.unsqueeze(0).permute(0, 3, 2, 1),
        lambda x: x.expand(2, -1, -1, -1).permute(0, 3, 1, 2),
    ],
)
def test_an_image_is_channels_last_where_pytorch_says_so(view):
    image, weights = view(torch.randn(224, 224, 3)), torch.randn(64, 3, 7, 7)
    copy = image.clone(memory_format=torch._prims_common.suggest_memory_format(image))
    with emugpu.torch.emulate("h200", compare=False):
        got, expected = (torch.conv2d(each, weights, None, 2, 3) for each in (image, copy))
    assert torch.equal(got, expected)
