"""The hashes of PyTorch's results on an H100."""

from collections import Counter

import pytest
from libraries.cublas_cases import call_of, case_of, recorded, sha256

import emugpu

slow = pytest.mark.slow
ORDERED = [line for line in recorded("h100_cublas.jsonl") if line["parts"]]
FORMS = recorded("h100_cublas_forms.jsonl")
SHAPES = recorded("h100_cublas_shapes.jsonl")


def elements(line):
    return max(line.get("batch", 0), 1) * line["k"] * (line["m"] + line["n"])


def outcome(line, **changes):
    """Whether emugpu has the card's bits, and whether the plan warned that it may not."""
    src, weights, options = call_of(case_of(line))
    plan = emugpu.plan(src, weights, **options | changes)
    right = sha256(emugpu.matmul(src, weights, **options | changes)) == line["sha256"]
    return right, bool(plan.evidence.notes)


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
def test_shapes_that_nothing_was_fitted_to():
    """A third of them: `python -m recorder.check` takes them all."""
    right = Counter()
    for line in SHAPES[::3]:
        exact, warned = outcome(line)
        assert exact or warned, line
        right[line.get("split_allowed", True), exact] += 1
    assert right[False, True] >= 0.98 * (right[False, True] + right[False, False]) > 90
    assert right[True, True] >= 0.95 * (right[True, True] + right[True, False]) > 90
