"""An H200's hashes of special values, mixed types, ties and indexed sums."""

import json
import lzma
import re
from pathlib import Path

import pytest

import emugpu

pytest.importorskip("torch")

import torch

from recorder.cuda_calls import tensors_digest
from recorder.elementwise import calls, evaluate

with lzma.open(Path(__file__).parents[1] / "data/h200_elementwise.jsonl.xz") as file:
    RECORDED = [json.loads(line) for line in file]
# Where the extreme is a zero of both signs, these may return either.
EITHER_ZERO = re.compile(r"ties\((f|bf).*\.(amax\(1|amin\(1|max\(|min\()\)")
UNKNOWN = re.compile(r"log10|index_put\(\(ints")
CASES = [x for x in RECORDED if not (EITHER_ZERO.match(x["call"]) or UNKNOWN.search(x["call"]))]
PARTS = 7


def test_the_recorder_makes_these_calls():
    assert list(calls()) == [(case["family"], case["call"]) for case in RECORDED]


@pytest.mark.parametrize(
    "part", [0, *(pytest.param(part, marks=pytest.mark.slow) for part in range(1, PARTS))]
)
def test_every_call_has_the_cards_bits(part, cpu_paths):
    for setting in cpu_paths(threads=(2,)):
        with emugpu.torch.emulate("h200", strict=True):
            wrong = [
                x["call"] for x in CASES[part::PARTS] if tensors_digest(evaluate(x)) != x["result"]
            ]
        assert wrong == [], setting


def test_the_unknown_calls_are_missed():
    for case in [x for x in RECORDED if UNKNOWN.search(x["call"])][::3]:
        with emugpu.torch.emulate("h200") as report:
            evaluate(case)
        assert report.missed, case


@pytest.mark.parametrize(("shape", "exact"), [((5760,), True), ((5761,), False), ((2, 9000), True)])
def test_only_a_long_single_row_of_cumsum_varies(shape, exact):
    with emugpu.torch.emulate("h100", strict=True) as report:
        torch.ones(shape).cumsum(-1)
    assert report.exact == exact


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_repeated_indices_add_in_ascending_order_and_vary(dtype):
    generator = torch.Generator().manual_seed(0)
    start, terms = (torch.randn(rows, 7, generator=generator).to(dtype) for rows in (40, 30))
    repeated, distinct = torch.randint(3, (30,), generator=generator), torch.arange(30)
    expected = start.clone()
    for index, term in zip(repeated, terms, strict=True):
        expected[index] += term
    with emugpu.torch.emulate("h100", strict=True) as report:
        start.index_add(0, distinct, terms)
        assert report.exact
        assert torch.equal(start.index_add(0, repeated, terms), expected)
        assert torch.equal(start.scatter_add(0, repeated[:, None].expand(30, 7), terms), expected)
    assert not report.exact
    assert "an index repeats" in str(report)


def test_deterministic_kernels_are_assumed_or_missed(request):
    start, terms = torch.zeros(4, 3), torch.ones(2, 3)
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    with emugpu.torch.emulate("h100") as report:
        start[0].cumsum(0)
        torch.use_deterministic_algorithms(True)
        start[0].cumsum(0)
        assert start.index_add(0, torch.tensor([1, 2]), terms)[:, 0].tolist() == [0, 1, 1, 0]
        assert [missed.op for missed in report.missed] == ["cumsum"]
        assert "assumed" in str(report)
        start.index_add(0, torch.tensor([1, 1]), terms)
    assert [missed.op for missed in report.missed] == ["cumsum", "index_add"]


@pytest.mark.parametrize("index", [-1, 4, 2**40])
def test_an_index_out_of_range_gets_pytorchs_error(index):
    start, terms = torch.zeros(4, 3), torch.ones(1, 3)
    with emugpu.torch.emulate("h100"):
        start.index_add(0, torch.tensor([3]), terms)  # the second call of a kind skips PyTorch
        with pytest.raises((IndexError, RuntimeError), match="out of"):
            start.index_add(0, torch.tensor([index]), terms)


def test_a_nan_leaves_a_sort_to_pytorch():
    x = torch.tensor([1.0, torch.nan, -2.0])
    with emugpu.torch.emulate("h100") as report:
        assert x.sort().indices.tolist() == [2, 0, 1]
        assert x.topk(1).indices.tolist() == [1]
    assert [missed.op for missed in report.missed] == ["sort", "topk"]


def test_log_sigmoid_keeps_its_gradient():
    x = torch.linspace(-9, 9, 101, requires_grad=True)
    with emugpu.torch.emulate("h100"):
        for _ in range(2):
            (gradient,) = torch.autograd.grad(torch.nn.functional.logsigmoid(x).sum(), x)
    torch.testing.assert_close(gradient, torch.sigmoid(-x))
