"""A call that a block has seen before takes a short way, and must get what a first call gets."""

import resource
from contextlib import nullcontext

import pytest

import emugpu

torch = pytest.importorskip("torch")

_SWITCHES = torch.backends.cuda.matmul


def rows_of(report):
    """The calls of each layer and operator, with all else that the report says of it."""
    rows = {}
    for row in (*report.to_json()["layers"], *report.to_json()["operators"]):
        calls = row.pop("calls")
        row.pop("predicted_seconds", None)
        rows[repr(row)] = rows.get(repr(row), 0) + calls
    return rows


def assert_one_block_is_as_many(device, calls):
    results, rows, seconds = [], {}, 0
    for call in calls:
        with emugpu.torch.emulate(device, compare=False) as report:
            results.append(call())
        seconds += report.predicted_seconds
        for row, count in rows_of(report).items():
            rows[row] = rows.get(row, 0) + 2 * count
    with emugpu.torch.emulate(device, compare=False) as report:
        repeated = [call() for call in calls * 2]
    for got, expected in zip(repeated, results * 2, strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=0, check_stride=True)
    assert rows_of(report) == rows
    assert report.predicted_seconds == pytest.approx(2 * seconds)


@pytest.mark.parametrize("device", ["h100", "arc-b580"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_products_of_one_shape_differ_in_values_layouts_and_scalars(device, dtype):
    a, b, c = torch.randn(3, 32, 32).to(dtype)
    unaligned = torch.randn(1025).to(dtype)[1:].view(32, 32)
    assert_one_block_is_as_many(
        device,
        [
            lambda: a @ a,  # in which nothing tells src from the weights
            lambda: a @ b,
            lambda: c @ a,
            lambda: a @ b.T,
            lambda: a @ unaligned,
            lambda: a @ b._neg_view(),
            lambda: torch.addmm(c[0], a, b),
            lambda: torch.addmm(b[1], c, a),
            lambda: torch.addmm(c, a, b),
            lambda: torch.addmm(a, b, c),
            lambda: torch.addmm(c, a, b, alpha=3),
            lambda: torch.bmm(a.view(2, 16, 32), b.view(2, 32, 16)),
            lambda: torch.bmm(c.view(2, 16, 32), a.view(2, 32, 16)),
        ],
    )


@pytest.mark.parametrize(
    ("dtype", "switch", "value"),
    [
        (torch.float32, "fp32_precision", "tf32"),
        (torch.float16, "allow_fp16_accumulation", True),
        (torch.float16, "allow_fp16_reduced_precision_reduction", False),
        (torch.bfloat16, "allow_bf16_reduced_precision_reduction", False),
    ],
)
def test_a_switch_that_changes_between_calls_is_honoured(dtype, switch, value):
    a, b = torch.randn(16, 4096).to(dtype), torch.randn(4096, 16).to(dtype)

    def switched():
        usual = getattr(_SWITCHES, switch)
        setattr(_SWITCHES, switch, value)
        try:
            return a @ b
        finally:
            setattr(_SWITCHES, switch, usual)

    assert_one_block_is_as_many("h100", [lambda: a @ b, switched])


def test_operators_of_one_shape_differ_in_values_layouts_and_scalars():
    x, y = torch.randn(2, 300, 300)
    calls = [lambda: x * y, lambda: y * y, lambda: x.T * y.T, lambda: x * 3, lambda: x * 0.3]
    calls += [lambda: x.add(y, alpha=2), lambda: x + y, lambda: x.sum(0), lambda: y.sum(1)]
    assert_one_block_is_as_many("h100", calls)


def test_each_layer_that_repeats_a_call_has_its_own_row():
    layers = (x for _ in range(3) for x in (torch.nn.Linear(8, 8), torch.nn.SiLU()))
    model, x = torch.nn.Sequential(*layers), torch.randn(2, 8)
    for mode in (torch.no_grad, nullcontext):
        with emugpu.torch.emulate("h100", compare=False) as report, mode():
            model(model(x))
        rows = sorted((each.name, each.calls) for each in (*report.layers, *report.operators))
        assert rows == [(f"Sequential.{number}", 2) for number in range(6)]


def test_no_depth_of_the_stack_costs_a_page_fault_for_each_call():
    def faults_at(depth):
        if depth < 0:
            return 0
        if depth:
            return faults_at(depth - 1)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(1000):
            faults_at(-1)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    with emugpu.torch.emulate("h100"):
        assert max(map(faults_at, range(300))) < 500
