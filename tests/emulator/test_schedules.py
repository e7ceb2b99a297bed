"""Shapes on each side of every threshold at which the CPU's schedule changes."""

import numpy as np
import oracle
import pytest
import threadpoolctl

import emugpu
from emugpu.problem.dtypes import DType


def placed(rng, shape, dtype, transposed):
    """At a random offset from a cache line, which some kernels align themselves to."""
    rows, columns = shape[::-1] if transposed else shape
    offset = int(rng.integers(16))
    values = (rng.standard_normal(rows * columns + offset) * 40).astype(dtype)
    matrix = values[offset:].reshape(rows, columns)
    return matrix.T if transposed else matrix


@pytest.mark.parametrize("rows", [1, 2, 3, 6, 7, 32, 33, 64, 65])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("transposed", [False, True])
def test_few_rows_or_columns(rng, cpu_paths, rows, dtype, transposed):
    for k, n in ((15, 37), (16, 16), (17, 600), (130, 83), (1027, 49), (24, 1100)):
        src, weights = placed(rng, (rows, k), dtype, False), placed(rng, (k, n), dtype, transposed)
        for pair in ((src, weights), (weights.T, src.T)):
            expected = oracle.matmul(*pair)
            for _ in cpu_paths(threads=(2,)):
                oracle.assert_same_bits(emugpu.matmul(*pair), expected)


@pytest.mark.parametrize("rows", [3, 16, 17])
def test_few_rows_by_weights_that_share_one_set_of_the_cache(rng, cpu_paths, rows):
    src, weights = placed(rng, (rows, 43), "f4", False), placed(rng, (43, 1024), "f4", False)
    expected = oracle.matmul(src, weights[:, :301])
    for _ in cpu_paths(threads=(1, 2)):
        oracle.assert_same_bits(emugpu.matmul(src, weights[:, :301]), expected)


@pytest.mark.parametrize("k", [8193, 16386])
def test_a_transposed_chain_pauses_and_ends_on_a_short_piece(rng, cpu_paths, k):
    src, weights = placed(rng, (1, k), np.float32, False), placed(rng, (k, 33), np.float32, True)
    expected = oracle.matmul(src, weights, impl="ref_gemm")
    for _ in cpu_paths(threads=(1,)):
        oracle.assert_same_bits(emugpu.matmul(src, weights, impl="ref_gemm"), expected)


@pytest.mark.parametrize(("k", "n"), [(63, 144), (64, 136), (67, 208), (4201, 152)])
def test_one_row_by_rows_at_every_alignment(rng, cpu_paths, k, n):
    src, weights = placed(rng, (1, k), "f4", False), placed(rng, (k, n), "f4", False)
    expected = oracle.matmul(src, weights, impl="ref_matmul")
    memory = np.empty(k * n + 16, "f4")
    for offset in range(16):
        moved = memory[offset : offset + k * n].reshape(k, n)
        moved[...] = weights
        for _ in cpu_paths(threads=(1,)):
            oracle.assert_same_bits(emugpu.matmul(src, moved, impl="ref_matmul"), expected)


@pytest.mark.parametrize("k", [23, 24, 77])
def test_one_row_by_short_rows_with_gaps(rng, cpu_paths, k):
    src, weights = placed(rng, (1, k), "f4", False), placed(rng, (k, 400), "f4", False)
    expected = oracle.matmul(src, weights, impl="ref_matmul")
    for first, n in enumerate(range(24, 280, 8)):
        lanes = np.s_[:, first : first + n]
        for _ in cpu_paths(threads=(1,)):
            result = emugpu.matmul(src, weights[lanes], impl="ref_matmul")
            oracle.assert_same_bits(result, expected[lanes])


@pytest.mark.parametrize("k", [16, 23, 510, 517, 4201])
def test_one_row_by_runs_of_columns(rng, cpu_paths, k):
    src, weights = placed(rng, (1, k), "f4", False), placed(rng, (k, 104), "f4", True)
    expected = oracle.matmul(src, weights, impl="ref_matmul")
    for n in (16, 32, 48, 72, 104):
        for _ in cpu_paths(threads=(1,)):
            result = emugpu.matmul(src, weights[:, :n], impl="ref_matmul")
            oracle.assert_same_bits(result, expected[:, :n])


@pytest.mark.parametrize(("k", "n"), [(256, 250), (1024, 133), (30, 6200), (2051, 2100)])
@pytest.mark.parametrize("transposed", [False, True])
def test_one_row_streams_long_columns_and_wide_rows(rng, cpu_paths, k, n, transposed):
    src, weights = placed(rng, (1, k), "f4", False), placed(rng, (k, n), "f4", transposed)
    options = {"bias": placed(rng, (1, n), "f4", False), "impl": "ref_matmul"}
    expected = oracle.matmul(src, weights, **options)
    for _ in cpu_paths(threads=(1, 2)):
        oracle.assert_same_bits(emugpu.matmul(src, weights, **options), expected)


@pytest.mark.parametrize(
    ("block_k", "k", "n"),
    [(16, 590, 1203), (16, 21, 40), (32, 64, 7), (96, 335, 3500), (1024, 2051, 59)],
)
def test_one_row_takes_its_blocks_of_k_in_one_pass(rng, cpu_paths, block_k, k, n):
    src, weights = placed(rng, (1, k), "f4", False), placed(rng, (k, n), "f4", True)
    strategy = emugpu.Strategy(unroll_m=8, unroll_n=4, block_m=2200, block_k=block_k)
    batches = np.stack([src, -src]), np.stack([weights.T, weights.T[::-1]]).mT
    for pair in ((src, weights), (weights.T, src.T), batches):
        old = rng.standard_normal((pair[0] @ pair[1]).shape, np.float32)
        options = {"strategy": strategy, "output_scale": 0.3}
        options["post_ops"] = [emugpu.Sum(0.7), emugpu.Eltwise("relu", 0.1)]
        assert len(emugpu.plan(*pair, **options, out=old).launches) > 1
        expected = oracle.matmul(*pair, **options, out=old.copy())
        for _ in cpu_paths():
            oracle.assert_same_bits(emugpu.matmul(*pair, **options, out=old.copy()), expected)


@pytest.mark.parametrize(("type_", "dtype"), [("bf16", "bf16"), ("f16", "f16"), ("bf16", "f32")])
@pytest.mark.parametrize("transposed", [False, True])
def test_split_k_has_the_same_bits_on_any_number_of_threads(rng, type_, dtype, transposed):
    src = placed(rng, (16, 14336), DType(type_).numpy, False)
    weights = placed(rng, (14336, 256), src.dtype, transposed)
    options = {"device": "h100", "dtype": dtype}
    assert "split-K" in str(emugpu.plan(src, weights, **options))
    results = []
    for threads in (1, 2, 7, 16, 64):
        with threadpoolctl.threadpool_limits(threads, user_api="emugpu"):
            results.append(emugpu.matmul(src, weights, **options))
        oracle.assert_same_bits(results[-1], results[0], f"{threads} threads")
