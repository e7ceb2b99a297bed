"""The float64 evaluation, against figures worked out by hand and against the tests' oracle."""

import tracemalloc

import numpy as np
import oracle
import pytest
from benchdnn.exact import evaluate

from emugpu import Binary, Dropout, Eltwise, PRelu, Sum
from emugpu.accuracy.error import error_of
from emugpu.accuracy.steps import ELTWISE, turning_points
from emugpu.api.exact import evaluation_of
from emugpu.problem.post_ops import BINARY_ALGORITHMS, ELTWISE_PARAMETERS


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def test_the_order_of_the_steps():
    src, weights = np.uint8([[3, 5]]), np.int8([[2], [-1]])
    common = {"bias": 1, "zero_points": {"src": 1, "weights": -1, "dst": 2}}
    assert evaluate(src, weights, output_scale=0.5, **common) == (6 + 1) * 0.5 + 2
    assert evaluate(src, weights, scales={"src": 0.5, "dst": 8}, **common) == (3 + 1) / 8 + 2
    assert evaluate(src, weights, out=np.int8([[9]]), post_ops=[Sum(2, 1)]) == 1 + 2 * 8
    assert evaluate(src, weights, output_scale=-3, dtype="u8") == 0


OPS = [
    *(Eltwise(alg, 0.3, 1.5, 2) for alg in ELTWISE_PARAMETERS),
    *(Binary(alg, np.float32([-1, 0, 2])) for alg in BINARY_ALGORITHMS),
    PRelu([0.5, 2, -1]),
]


@pytest.mark.parametrize("op", OPS, ids=lambda op: getattr(op, "alg", "prelu"))
def test_post_ops_and_dropout_agree_with_the_oracle(rng, op):
    src, weights = normal(rng, 2, 7, 5), normal(rng, 5, 3)
    options = {"post_ops": [op], "dropout": Dropout(0.25, -5)}
    expected = oracle.matmul(src, weights, **options)
    np.testing.assert_allclose(evaluate(src, weights, **options), expected, rtol=2e-5, atol=1e-5)


@pytest.mark.parametrize("alg", ELTWISE)
@pytest.mark.parametrize(("alpha", "beta"), [(0.3, 1.5), (-2, 0.5)])
def test_every_turn_of_a_function_is_listed(alg, alpha, beta):
    x = np.linspace(-20, 20, 40001)
    with np.errstate(all="ignore"):
        slopes = np.diff(ELTWISE[alg](x, alpha, beta))
    turns = x[1:-1][slopes[:-1] * slopes[1:] < -1e-24]
    listed = np.array([0, *turning_points(alg, alpha, beta)])
    assert all(np.abs(listed - turn).min() < 2e-3 for turn in turns)


def test_a_vector_counts_as_a_matrix(rng):
    src, weights = normal(rng, 2, 6, 4), normal(rng, 4)
    expected = src.astype(np.float64) @ weights
    np.testing.assert_allclose(evaluate(src, weights)[..., 0], expected, rtol=1e-14)


@pytest.mark.parametrize("shape", [(700, 5000), (3, 70, 50, 60), (2, 0, 3), (5, 400, 400)])
def test_blocks_cover_the_result_once(shape):
    evaluation = evaluation_of(np.ones((*shape[:-1], 2), "f4"), np.ones((2, shape[-1]), "f4"))
    visits = np.zeros(shape, np.uint8)
    for block in evaluation.blocks():
        visits[block] += 1
    assert (visits == 1).all()


def test_the_worst_element_is_found_in_bounded_memory(rng):
    src, weights = (rng.integers(-9, 9, shape).astype("f4") for shape in ((2000, 4), (4, 2000)))
    result = src @ weights
    expected = result[1500, 1900]
    result[1500, 1900] += 3
    tracemalloc.start()
    error = error_of(result, evaluation_of(src, weights))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert error._replace(relative=0)[:5] == (3, 0, (1500, 1900), expected + 3, expected)
    assert error.relative == pytest.approx(3 / np.linalg.norm((src @ weights).astype("f8")))
    assert peak < result.nbytes


def test_nan_is_an_error_only_where_it_is_not_expected():
    src, weights = np.float32([[np.nan], [np.inf], [1]]), np.float32([[1]])
    assert error_of(src, evaluation_of(src, weights)).max_abs == 0
    assert error_of(src[[0, 1, 0]], evaluation_of(src, weights))[:3] == (np.inf, np.inf, (2, 0))
