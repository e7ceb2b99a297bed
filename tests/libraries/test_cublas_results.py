"""The hashes of PyTorch's results on an H100."""

import json
from collections import Counter
from pathlib import Path

import pytest

import emugpu
from recorder.check import outcome

DATA = Path(__file__).parents[1] / "data"


def recorded(name):
    return [json.loads(line) for line in (DATA / name).read_text().splitlines()]


slow = pytest.mark.slow
ORDERED = [line for line in recorded("h100_cublas.jsonl") if line["parts"]]
FORMS = recorded("h100_cublas_forms.jsonl")


def elements(line):
    return max(line.get("batch", 0), 1) * line["k"] * (line["m"] + line["n"])


SAMPLE = sorted(ORDERED, key=elements)[:150:3]


@pytest.mark.parametrize(
    "lines",
    [SAMPLE, *(pytest.param(ORDERED[part::4], marks=slow) for part in range(4))],
    ids=["sample", *"abcd"],
)
def test_every_result_whose_order_is_known(lines):
    """The device knows the order of each default call. With split k off, the strategy says it."""
    for line in lines:
        order = emugpu.Strategy(split_k=line["parts"], split_chunk=line["chunk"])
        changes = {} if line["split_allowed"] else {"strategy": order}
        assert outcome(line, **changes)[0], line


@pytest.mark.parametrize("step", [5, pytest.param(1, marks=slow)])
def test_batches_layouts_alpha_beta_scales_and_int8(step):
    """Aligned 8- and 16-bit forms are exact, and any other miss was warned of."""
    for line in FORMS[::step]:
        if step > 1 and elements(line) > 10**6:
            continue
        right, warned = outcome(line)
        assert right or warned, line
        rows = line["m"] if line.get("layout", "k")[0] == "-" else 8
        if line["type"] not in ("f32", "tf32") and not (line["k"] % 8 or line["n"] % 8 or rows % 8):
            assert right, line


@slow
@pytest.mark.parametrize(("card", "step"), [("h100", 11), ("h200", 7)])
def test_shapes_that_nothing_was_fitted_to(card, step):
    """Some of them: `python -m recorder.check` takes them all."""
    right = Counter()
    for line in recorded(f"{card}_cublas_shapes.jsonl")[::step]:
        exact, warned = outcome(line, card)
        assert exact or warned, line
        right[line.get("split_allowed", True), exact] += 1
    assert right[False, True] >= 0.98 * (right[False, True] + right[False, False]) > 15
    assert right[True, True] >= 0.85 * (right[True, True] + right[True, False]) > 15


@pytest.mark.parametrize("most", [2 * 10**6, pytest.param(10**9, marks=slow)])
def test_orders_that_the_probe_found_on_the_card_give_hashes_that_it_never_saw(most):
    """Matrix-vector kernels, trees and 16-bit partial sums: `parts` and `chunk` cannot say them."""
    file = DATA / "h100_probed.json"
    probed = {(x["m"], x["k"], x["n"]) for x in json.loads(file.read_text())["orders"]}
    lines = [x for x in recorded("h100_cublas.jsonl") if not x["parts"]]
    lines = [x for x in lines if (x["m"], x["k"], x["n"]) in probed]
    assert len(lines) == len(probed)
    for line in lines:
        assert elements(line) > most or outcome(line, file) == (True, False), line
