"""`gemm`, and plans that are made once and run many times."""

import pickle

import numpy as np
import oracle
import pytest
from conformance.arrays import F16, F32, S8, U8, random
from conformance.checks import IMPLEMENTATIONS, agrees, opencl_is_slow
from oracle import assert_same_bits

import emugpu
from emugpu import Binary, Eltwise, InvalidProblem, Sum, TensorDesc


@pytest.fixture
def abc(rng):
    return random(rng, (9, 20)), random(rng, (20, 7)), random(rng, (9, 7))


@pytest.mark.parametrize("impl", IMPLEMENTATIONS)
@opencl_is_slow
def test_gemm_only_reads_c_unless_it_is_out(impl, abc, backend):
    a, b, c = abc
    options = {"alpha": 0.7, "beta": 0.3, "impl": impl, "backend": backend}
    old = c.copy()
    expected = oracle.matmul(a, b, out=c, output_scale=0.7, post_ops=[Sum(0.3)], impl=impl)
    assert_same_bits(emugpu.gemm(a, b, c, **options), expected)
    other = np.full_like(c, np.nan)
    assert emugpu.gemm(a, b, c, out=other, **options) is other
    assert_same_bits(other, expected)
    assert_same_bits(c, old)
    assert emugpu.gemm(a, b, c, out=c, **options) is c
    assert_same_bits(c, expected)


@pytest.mark.parametrize("impl", IMPLEMENTATIONS)
def test_gemm_without_beta_ignores_c(impl, abc):
    a, b, c = abc
    expected = oracle.matmul(a, b, impl=impl)
    assert_same_bits(emugpu.gemm(a, b, impl=impl), expected)
    assert_same_bits(emugpu.gemm(a, b, np.full_like(c, np.nan), impl=impl), expected)


def test_gemm_puts_post_ops_after_beta(abc):
    a, b, c = abc
    expected = oracle.matmul(a, b, out=c, bias=c[0], post_ops=[Sum(2), Eltwise("relu")])
    assert_same_bits(emugpu.gemm(a, b, c, beta=2, bias=c[0], post_ops=[Eltwise("relu")]), expected)


def test_gemm_of_bytes_is_s32_by_default(rng):
    a, b = random(rng, (3, 4), U8), random(rng, (4, 5), S8)
    assert_same_bits(emugpu.gemm(a, b), a.astype(np.int32) @ b)


def test_gemm_may_write_over_its_inputs(rng):
    a, b, c = (random(rng, (6, 6)) for _ in range(3))
    expected = oracle.matmul(a, b, out=c, post_ops=[Sum(2)])
    assert_same_bits(emugpu.gemm(a, b, c, beta=2, out=a), expected)


def test_gemm_refuses_beta_without_c(abc):
    with pytest.raises(InvalidProblem, match="beta"):
        emugpu.gemm(*abc[:2], beta=1)


def test_a_refused_gemm_leaves_out_alone(abc):
    a, b, c = abc
    out = np.zeros_like(c)
    for error, options in (
        (InvalidProblem, {"bias": np.ones(99, F32)}),
        (emugpu.Unsupported, {"impl": "nocopy", "post_ops": [Eltwise("tanh")]}),
    ):
        with pytest.raises(error):
            emugpu.gemm(a, b, c, beta=1, out=out, **options)
        assert not out.any()


@opencl_is_slow
def test_a_plan_runs_other_data(rng, backend):
    def draw():
        return {
            "src": random(rng, (9, 20), U8),
            "weights": random(rng, (20, 7), S8),
            "bias": random(rng, 7),
            "scales": {"weights": random(rng, 7)},
            "zero_points": {"src": int(rng.integers(1, 99))},
            "post_ops": [Binary("add", random(rng, (9, 7))), Eltwise("relu")],
        }

    plan = emugpu.plan(**draw(), backend=backend)
    for _ in range(2):
        call = draw()
        assert_same_bits(plan.run(**call), oracle.matmul(**call))


def test_a_plan_remembers_what_is_not_data(abc):
    a, b, c = abc
    options = {"output_scale": 0.7, "post_ops": [Sum(0.3), Eltwise("relu")], "device": "uhd-630"}
    expected = oracle.matmul(a, b, out=c, **options)
    assert_same_bits(emugpu.plan(a, b, out=c, **options).run(a, b, out=c), expected)


def test_a_plan_from_descriptors_is_the_plan_from_arrays(rng):
    src, weights = random(rng, (1600, 9)).T, random(rng, (1600, 7))
    plan = emugpu.plan(TensorDesc((9, 1600), F32, tag="ba"), TensorDesc((1600, 7), "f32"))
    assert plan.strategy == emugpu.plan(src, weights).strategy
    assert plan.strategy.block_k == 1536
    assert_same_bits(plan.run(src, weights), oracle.matmul(src, weights))


def test_a_plan_refuses_a_missing_or_unlike_operand(abc):
    a, b, c = abc
    plan, out = emugpu.plan(a, b, bias=c[0], out=c), np.zeros_like(c)
    for word, changes in [
        ("bias", {"bias": None}),
        ("bias", {"bias": c}),
        ("bias", {"bias": c[0].astype(F16)}),
        ("src", {"src": a.astype(F16)}),
        ("src", {"src": a[:, :5], "weights": b[:5]}),
        ("scale", {"scales": {"src": 0.5}}),
    ]:
        with pytest.raises(InvalidProblem, match=word):
            plan.run(**{"src": a, "weights": b, "bias": c[0], "out": out} | changes)
    assert not out.any()


def test_planning_writes_nothing_and_keeps_no_data(rng):
    src, out = random(rng, (300, 300)), np.zeros((300, 300), F32)
    plan = emugpu.plan(src, src, out=out, bias=src)
    assert not out.any()
    stored = pickle.dumps(plan)
    assert len(stored) < src.nbytes / 10
    assert_same_bits(
        pickle.loads(stored).run(src, src, bias=src), emugpu.matmul(src, src, bias=src)
    )


def test_a_printed_plan_explains_itself(abc):
    plan = emugpu.plan(*abc[:2], post_ops=[Eltwise("tanh")], device="uhd-630")
    for part in ("ref_gemm", "uhd-630", plan.declined["nocopy"]):
        assert part in str(plan)


def test_calls_that_differ_only_in_a_value_do_not_share_it(rng):
    """Plans are cached, so a value that a key leaves out would go stale."""
    pair = random(rng, (4, 5), U8), random(rng, (5, 3), S8)
    for value in (1, 0, 2, 70000, 1):
        out = random(rng, (4, 3), np.int32)
        agrees(*pair, out=out, output_scale=value)
        agrees(*pair, out=out, post_ops=[Sum(value), Eltwise("linear", value, 1)])
        agrees(*pair, zero_points={"src": value, "dst": np.full(3, value)})
        agrees(*pair, dropout=emugpu.Dropout(1 / (value + 1), value))
    for zero in (0.0, -0.0):
        agrees(np.ones((1, 1), F32), np.ones((1, 1), F32), output_scale=zero)
        agrees(np.ones((1, 1), F32), np.ones((1, 1), F32), post_ops=[Eltwise("abs", scale=zero)])


def test_one_plan_with_run_time_dims_serves_many_sizes(rng, backend):
    plan = emugpu.plan(TensorDesc((None, None), F32), TensorDesc((None, 7), F32), backend=backend)
    assert plan.impl == "ref_gemm"
    assert "run" in plan.declined["nocopy"]
    for m, k in ((1, 1), (5, 1100), (70, 3), (0, 4), (3, 0)):
        pair = random(rng, (m, k)), random(rng, (k, 7))
        assert_same_bits(plan.run(*pair), oracle.matmul(*pair, impl="ref_gemm"))
    with pytest.raises(InvalidProblem, match="weights"):
        plan.run(random(rng, (2, 3)), random(rng, (3, 8)))
    with pytest.raises(InvalidProblem):
        plan.run(random(rng, (2, 3)), random(rng, (4, 7)))


def test_run_time_batches_may_broadcast_on_ref_gemm(rng):
    plan = emugpu.plan(TensorDesc((None, 4, 5), F16), TensorDesc((None, 5, 3), F16))
    assert plan.impl == "ref_gemm"
    for batches in ((2, 2), (3, 1), (1, 4)):
        pair = random(rng, (batches[0], 4, 5), F16), random(rng, (batches[1], 5, 3), F16)
        assert_same_bits(plan.run(*pair), oracle.matmul(*pair, impl="ref_gemm"))


def test_run_time_dims_on_ref_matmul(rng):
    plan = emugpu.plan(
        TensorDesc((2, None, None, 5), U8),
        TensorDesc((5, None), S8),
        bias=TensorDesc((None,), F32),
        scales={"weights": TensorDesc((None,), F32)},
    )
    assert plan.impl == "ref_matmul"
    for batch, m, n in ((1, 1, 1), (3, 9, 20)):
        pair = random(rng, (2, batch, m, 5), U8), random(rng, (5, n), S8)
        options = {"bias": random(rng, n), "scales": {"weights": random(rng, n)}}
        assert_same_bits(plan.run(*pair, **options), oracle.matmul(*pair, **options))


def test_run_time_scales_and_zero_points_reach_their_own_operands(rng):
    pair = random(rng, (4, 5), U8), random(rng, (5, 3), S8)
    points = dict.fromkeys(["src", "weights"], TensorDesc((1,), "s32"))
    plan = emugpu.plan(
        *pair, output_scale=TensorDesc((1,), F32), zero_points=points, dtype=np.int32
    )
    assert plan.impl == "ref_gemm"
    for scale, src_point, weights_point in ((0.5, 3, -7), (1, 0, 100)):
        options = {
            "output_scale": scale,
            "zero_points": {"src": src_point, "weights": weights_point},
        }
        expected = oracle.matmul(*pair, dtype=np.int32, impl="ref_gemm", **options)
        assert_same_bits(plan.run(*pair, **options), expected)
    with pytest.raises(InvalidProblem, match="zero"):
        plan.run(*pair, output_scale=0.5)
