"""`emugpu.testing` accepts what the GPU's roundings explain, and little else."""

import ml_dtypes
import numpy as np
import pytest

import emugpu
from emugpu import Binary, Dropout, Eltwise, Sum, TensorDesc
from emugpu.testing import assert_close, assert_no_hazards, assert_within_budget

DATA = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "positive": lambda rng, shape: rng.random(shape),
    "constant": lambda rng, shape: np.full(shape, 0.1),
    "tiny": lambda rng, shape: rng.standard_normal(shape) * 1e-4,
    "spread": lambda rng, shape: rng.standard_normal(shape) ** 3,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("data", DATA)
def test_a_right_result_passes(rng, dtype, data):
    for k in (0, 1, 7, 300, 5000):
        a, b = (DATA[data](rng, shape).astype(dtype) for shape in ((24, k), (k, 20)))
        for options in ({}, {"impl": "ref_gemm"}, {"impl": "ref_matmul", "bias": 3}):
            assert_close(emugpu.matmul(a, b, **options), a, b, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "options",
    [
        {"output_scale": 0.3, "post_ops": [Sum(100.7), Eltwise("relu", 0.1)]},
        {"post_ops": [Eltwise("gelu_erf")]},
        {"post_ops": [Eltwise("sqrt")]},
        {"post_ops": [Eltwise("round")]},
        {"post_ops": [Binary("gt", 0.5), Binary("mul", np.arange(20))]},
        {"dropout": Dropout(0.3, 5), "scales": {"src": 0.1, "dst": 7}},
    ],
)
def test_the_tolerance_follows_the_post_ops(rng, dtype, options):
    a, b, old = (rng.standard_normal(s).astype(dtype) for s in ((24, 200), (200, 20), (24, 20)))
    got = emugpu.matmul(a, b, out=old.copy(), **options)
    assert_close(got, a, b, out=old, **options)
    with pytest.raises(AssertionError, match="out of tolerance"):
        assert_close(got[::-1], a, b, out=old, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_one_lost_product_fails(rng, dtype):
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in ((24, 256), (256, 20)))
    with pytest.raises(AssertionError, match="out of tolerance"):
        assert_close(emugpu.matmul(a[:, :-1], b[:-1]), a, b)


def test_the_accumulator_decides(rng):
    a, b = (rng.standard_normal(shape).astype("f2") for shape in ((24, 512), (512, 20)))
    got = emugpu.matmul(a, b)
    assert_close(got, a, b)
    with pytest.raises(AssertionError, match="f32 accumulator, K = 512"):
        assert_close(got, a, b, impl="ref_matmul")
    with pytest.raises(AssertionError, match="f16 accumulator"):
        assert_close(got, a, b, slack=0.001)


def test_products_that_rise_and_then_cancel_pass_until_an_f16_sum_loses_them(rng):
    def check(k, dtype):
        a = np.sort(rng.standard_normal((24, k))).astype(dtype)
        b = (np.sort(rng.standard_normal((k, 20))) + 1).astype(dtype)
        assert_close(emugpu.matmul(a, b), a, b)

    check(5000, "f4")
    check(300, "f2")
    with pytest.raises(AssertionError, match="f16 accumulator, K = 5000"):
        check(5000, "f2")


def test_integers_must_be_exact(rng):
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((9, 999), (999, 5)))
    options = {"dtype": "s8", "output_scale": 0.001}
    assert_close(emugpu.matmul(a, b, **options), a, b, **options)
    got = emugpu.matmul(a, b)
    assert_close(got, a, b)
    got[3, 4] += 1
    with pytest.raises(AssertionError, match=r"1 of 45 elements .* at \(3, 4\)"):
        assert_close(got, a, b)


def test_the_worst_element_is_named():
    a, b = np.ones((2, 300, 4), "f4"), np.ones((4, 500), "f4")
    got = emugpu.matmul(a, b)
    got[0, 1, 2], got[1, 299, 7] = 4.5, 6
    with pytest.raises(AssertionError, match=r"2 of 300000 .* \(1, 299, 7\): got 6, expected 4, "):
        assert_close(got, a, b)
    with pytest.raises(AssertionError, match=r"at \(\): got 5"):
        assert_close(np.float32(5), a[0, 0], b[:, 0])
    with pytest.raises(AssertionError, match=r"shape \(300, 500\)"):
        assert_close(got[0], a, b)


def test_nans_must_match_and_an_overflow_on_the_way_fails():
    a, b = np.array([[np.nan, 1], [np.inf, 1], [1, 1]], "f4"), np.ones((2, 1), "f4")
    assert_close(emugpu.matmul(a, b), a, b)
    for wrong in ([0, np.inf, 2], [np.nan, 9, 2], [np.nan, np.inf, np.nan]):
        with pytest.raises(AssertionError, match="1 of 3"):
            assert_close(np.array(wrong, "f4")[:, None], a, b)
    a, b = np.array([[6e4, 6e4, -6e4]], "f2"), np.ones((3, 1), "f2")
    with pytest.raises(AssertionError, match="got inf, expected 60000"):
        assert_close(emugpu.matmul(a, b), a, b)


def test_hazards_and_budgets():
    operands = TensorDesc((256, 51), "u8", (64, 1)), TensorDesc((51, 256), "s8", (1, 64))
    assert_no_hazards(emugpu.plan(*operands, device="uhd-630"))
    plan = emugpu.plan(*operands, device="dg1")
    with pytest.raises(AssertionError, match="on dg1 has the hazard k_tail_leak"):
        assert_no_hazards(plan)
    predicted_ms = plan.predict().seconds * 1e3
    assert_within_budget(plan, budget_ms=predicted_ms * 1.01)
    with pytest.raises(AssertionError, match=r"\(uncalibrated\) .* over the budget"):
        assert_within_budget(plan, budget_ms=predicted_ms * 0.99)
    with pytest.raises(emugpu.InvalidProblem, match="budget_ms is nan"):
        assert_within_budget(plan, budget_ms=float("nan"))
