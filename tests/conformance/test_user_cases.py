"""Inputs of the kinds that have broken other GEMM libraries."""

import itertools
import mmap

import numpy as np
import oracle
import pytest
import threadpoolctl
from conformance.arrays import F16, F32, S8, U8, random, transposed_if
from conformance.checks import IMPLEMENTATIONS, agrees, hazards, opencl_is_slow
from conformance.goldens import view
from numpy.lib.stride_tricks import as_strided
from oracle import BF16, assert_same_bits

import emugpu
from emugpu import Binary, Sum

each_impl = pytest.mark.parametrize("impl", IMPLEMENTATIONS)


@pytest.mark.parametrize("k", [2048, 3000, 4096, 5000])
def test_f16_sums_stall_except_where_a_k_block_starts_afresh(k, backend):
    ones = np.ones((1, k), F16), np.ones((k, 1), F16)
    assert emugpu.matmul(*ones, backend=backend) == k
    assert emugpu.matmul(*ones, backend=backend, impl="ref_gemm") == 2048
    assert emugpu.matmul(*ones, impl="ref_matmul") == k


@pytest.mark.parametrize("sign", [1, -1])
def test_an_f16_sum_that_overflows_on_the_way_stays_infinite(sign, backend):
    pair = sign * np.array([[200, 200, -200, -200]], F16), np.full((4, 1), 200, F16)
    assert emugpu.matmul(*pair, backend=backend) == sign * np.inf
    assert emugpu.matmul(*pair, impl="ref_gemm") == sign * np.inf
    assert emugpu.matmul(*pair, impl="ref_matmul") == 0


@opencl_is_slow
def test_a_long_k_is_never_split_among_threads(rng, backend):
    pair = random(rng, (8, 65536)), random(rng, (65536, 8))
    expected = agrees(*pair, backend=backend)
    for impl in IMPLEMENTATIONS:
        results = []
        for threads in (1, 2, 8):
            with threadpoolctl.threadpool_limits(threads, user_api="emugpu"):
                results.append(emugpu.matmul(*pair, impl=impl))
            assert_same_bits(results[-1], expected if impl == "nocopy" else results[0])


@each_impl
def test_the_stride_of_a_size_1_dim_does_not_matter(impl, rng, backend):
    vector, matrix = random(rng, 5), random(rng, (5, 3))
    options = {"impl": impl, "backend": backend}
    expected = agrees(vector[None], matrix, **options)
    for stride in (1, 5, 9999, 0, -7):
        row, column = view(vector, (1, 5), (stride, 1)), view(vector, (5, 1), (1, stride))
        assert_same_bits(emugpu.matmul(row, matrix, **options), expected)
        assert_same_bits(emugpu.matmul(matrix.T, column, impl=impl), expected.T)
        out = view(np.zeros(3, F32), (1, 3), (stride, 1))
        assert_same_bits(emugpu.matmul(row, matrix, out=out, impl=impl), expected)


@each_impl
def test_the_gap_between_batch_entries_is_not_read(impl, backend):
    buffer = np.arange(33, dtype=F32)
    buffer[16] = np.nan
    weights = view(buffer, (2, 1, 16), (17, 1, 1))
    got = emugpu.matmul(np.ones((2, 1, 1), F32), weights, impl=impl, backend=backend)
    assert got[:, 0].tolist() == [list(range(16)), list(range(17, 33))]


@each_impl
def test_only_the_window_of_out_changes(impl, rng, backend):
    pair = random(rng, (2, 3)), random(rng, (3, 2))
    for window in (
        np.s_[2:, 2:],
        np.s_[1:3, 1:3],
        np.s_[:2, :2],
        np.s_[::2, 1::2],
        np.s_[:1:-1, :2],
    ):
        whole = random(rng, (4, 4))
        expected = whole.copy()
        expected[window] = oracle.matmul(*pair, impl=impl)
        emugpu.matmul(*pair, out=whole[window], impl=impl, backend=backend)
        assert_same_bits(whole, expected)


@opencl_is_slow
def test_k_of_zero_still_writes_out(rng, backend):
    pair = np.empty((2, 0), F32), np.empty((0, 3), F32)
    out = np.full((2, 3), np.nan, F32)
    assert (emugpu.matmul(*pair, out=out, backend=backend) == 0).all()
    old = random(rng, (2, 3))
    got = emugpu.matmul(*pair, out=old.copy(), post_ops=[Sum(0.5)], backend=backend)
    assert_same_bits(got, old / 2)


@pytest.mark.parametrize("dtype", [F32, F16, BF16, S8], ids=str)
@pytest.mark.parametrize("check", [False, True])
def test_k_of_zero_still_runs_the_epilogue(dtype, check):
    pair = np.empty((2, 2, 0), dtype), np.empty((2, 0, 3), dtype)
    options = {"bias": np.array([-1, 2, 3], dtype), "post_ops": [emugpu.Eltwise("relu")]}
    for impl in (None, "ref_matmul"):
        assert (agrees(*pair, impl=impl, check=check, **options) == [0, 2, 3]).all()


@each_impl
@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
@opencl_is_slow
def test_beta_of_zero_never_reads_out(impl, dtype, backend):
    # ref_matmul multiplies by a sum's scale whatever it is.
    post_ops = [] if impl == "ref_matmul" else [Sum(0)]
    for flags in itertools.product([0, 1], repeat=2):
        pair = map(transposed_if, flags, (np.ones((33, 16), dtype), np.ones((16, 33), dtype)))
        out = np.full((33, 33), np.nan, dtype)
        emugpu.matmul(*pair, out=out, post_ops=post_ops, impl=impl, backend=backend)
        assert (out == 16).all()


@opencl_is_slow
def test_a_bias_that_is_already_broadcast(rng, backend):
    pair = np.zeros((4, 5), F32), random(rng, (5, 3))
    row, column = np.array([1, 2, 3], F32), np.array([[1], [2], [3], [4]], F32)
    for vector in (row, column, np.float32(7)):
        bias = np.broadcast_to(vector, (4, 3))
        assert_same_bits(emugpu.matmul(*pair, bias=bias, backend=backend), bias)


@each_impl
def test_operands_that_are_already_broadcast(impl, rng, backend):
    src = np.broadcast_to(random(rng, 7), (2, 4, 7))
    weights = np.broadcast_to(random(rng, (7, 1)), (2, 7, 3))
    got = agrees(src, weights, impl=impl, backend=backend)
    assert_same_bits(got, emugpu.matmul(src.copy(), weights.copy(order="C"), impl=impl))


@opencl_is_slow
def test_quantised_attention_with_four_differently_broadcast_operands(rng, backend):
    src = random(rng, (4, 16, 1, 256), U8)
    weights = random(rng, (4, 16, 1042, 256), S8).swapaxes(-1, -2)
    shapes = [(1, 1, 1, 1), (4, 1, 1, 1042), (1, 16, 1, 1), (1, 16, 1, 1042)]
    y = [rng.uniform(0.5, 2, shape).astype(F32) for shape in shapes]
    got = agrees(
        src,
        weights,
        dtype=BF16,
        scales={"src": 0.5, "weights": 0.5},
        zero_points={"src": 1, "weights": 1},
        post_ops=list(map(Binary, ["mul", "add", "div", "add"], y)),
        backend=backend,
    )
    product = 0.25 * ((src.astype(F32) - 1) @ (weights.astype(F32) - 1))
    np.testing.assert_allclose(got.astype(F32), (product * y[0] + y[1]) / y[2] + y[3], 2**-8, 1e-3)


@opencl_is_slow
def test_k_beyond_2_to_the_24(backend):
    """Time quadratic in K, or a table per k, would never finish."""
    k = 2**24 + 1
    src, weights = np.ones((2, k), F32), np.zeros((k, 1), F32)
    weights[[0, 2**23, -1], 0] = 1, 2, 4
    src[1, -1] = 3
    impls = IMPLEMENTATIONS if backend == "emulator" else ["nocopy"]
    for impl in impls:
        assert emugpu.matmul(src, weights, impl=impl, backend=backend).tolist() == [[7], [15]]


@each_impl
@pytest.mark.parametrize("axis", [0, 1, 2], ids=["batch", "row", "column"])
@pytest.mark.parametrize("name", ["src", "weights", "out"])
def test_strides_beyond_32_bits(name, axis, impl, rng, backend, tmp_path):
    strides = [4, 2, 1]
    strides[axis] = 2**31 + 16
    with open(tmp_path / "sparse", "w+b") as file:
        file.truncate(4 * (2**31 + 32))
        buffer = np.frombuffer(mmap.mmap(file.fileno(), 0), F32)
    (tmp_path / "sparse").unlink()

    arrays = {key: random(rng, (2, 2, 2)) for key in ("src", "weights", "out")}
    expected = oracle.matmul(**arrays, post_ops=[Sum()], impl=impl)
    far = as_strided(buffer, (2, 2, 2), [4 * stride for stride in strides])
    far[...], arrays[name] = arrays[name], far
    assert_same_bits(
        emugpu.matmul(**arrays, post_ops=[Sum()], impl=impl, backend=backend), expected
    )
    if impl == "nocopy" and axis < 2:
        assert "offsets_32bit" in hazards(emugpu.plan(**arrays))
