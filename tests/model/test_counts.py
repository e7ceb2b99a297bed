"""The model's closed forms against checked mode, which steps every thread."""

from dataclasses import replace

import numpy as np
import pytest

import emugpu
from emugpu.devices.catalogue import stock_kernels

DTYPES = {"f32": np.float32, "f16": np.float16, "int8": np.int8}


def assert_counts_agree(src, weights, **options):
    plan = emugpu.plan(src, weights, **options)
    data = {name: options[name] for name in ("out", "bias") if name in options}
    assert plan.predict().counts == plan.count(src, weights, **data)


def ones(shape, dtype, transposed=False):
    array = np.ones(shape, dtype)
    return array.swapaxes(-1, -2).copy().swapaxes(-1, -2) if transposed else array


@pytest.mark.parametrize("index", range(0, len(stock_kernels()), 2))
def test_catalogued_kernels(index, rng):
    entry = stock_kernels()[index]
    m, n, k = rng.integers(2, 150, 3)
    dtype = DTYPES[entry.family]
    assert_counts_agree(
        ones((2, m, k), dtype, entry.transb),
        ones((k, n), dtype, entry.transa),
        device=emugpu.Device(entry.arch, 4, library="onednn-2.3"),
        strategy=entry.strategy,
    )


@pytest.mark.parametrize("case", range(40))
def test_many_launches_of_odd_strategies(case, rng):
    def pick(*values):
        return values[rng.integers(len(values))]

    strategy = emugpu.Strategy(
        unroll_m=pick(8, 12, 16),
        unroll_n=pick(3, 8),
        unroll_k=pick(4, 16),
        wg_m=pick(1, 2, 3),
        wg_n=pick(1, 3, 4),
        block_m=pick(30, 4096),
        block_n=pick(20, 4096),
        block_k=pick(0, 7, 16),
        loop_order=pick("mnk", "nmk"),
    )
    flags = {name: pick(False, True) for name in ("fused_eus", "fixed_wg", "slm_a", "slm_b")}
    m, n, k = rng.integers(1, 70, 3)
    assert_counts_agree(
        ones((m, k), np.float32),
        ones((k, n), np.float32),
        out=ones((m, n), np.float32),
        post_ops=pick([], [emugpu.Sum()]),
        device=emugpu.Device("xe_lp", pick(1, 5)),
        strategy=replace(strategy, **flags),
    )


@pytest.mark.parametrize("impl", ["ref_gemm", "ref_matmul"])
@pytest.mark.parametrize("device", ["uhd-630", "h100+onednn-2.3"])
@pytest.mark.parametrize(
    ("batch", "m", "n", "k"),
    [(1, 1, 1, 1), (3, 13, 7, 5), (1, 263, 3, 2), (2, 75, 67, 3), (2, 5, 9, 0), (0, 4, 4, 4)],
)
def test_references(impl, device, batch, m, n, k):
    assert_counts_agree(
        ones((batch, m, k), np.int8),
        ones((batch, k, n), np.int8),
        out=ones((batch, m, n), np.float32, transposed=m == 13),
        bias=ones(n, np.float32),
        impl=impl,
        device=device,
    )


@pytest.mark.parametrize("k", [8, 16, 24, 25])
@pytest.mark.parametrize("n", [32, 64, 65])
def test_blocks_that_divide_the_problem(k, n):
    strategy = emugpu.Strategy(unroll_m=8, unroll_n=4, block_m=32, block_n=8, block_k=8)
    src, weights = ones((16, k), np.float32), ones((k, n), np.float32)
    assert_counts_agree(src, weights, strategy=strategy)
    assert_counts_agree(src, weights, strategy=strategy, bias=ones(n, np.float32))
