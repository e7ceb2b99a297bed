"""`assert_close` takes every device's own result, whatever it rounds, and no lost block of k."""

import ml_dtypes
import numpy as np
import pytest

import emugpu
from emugpu import Binary, Sum
from emugpu.testing import assert_close

DEVICES = ["h100", "a100", "arc-b580", "max-1550", "arc-a770", "iris-xe-96+onednn-3.13"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("k", [24, 4096])
@pytest.mark.parametrize("post_ops", [[Sum()], [Sum(), Binary("div", 3.0)]])
def test_a_right_result_passes_and_a_wrong_one_fails(rng, device, dtype, k, post_ops):
    a, b, old = (rng.standard_normal(x).astype(dtype) for x in ((40, k), (8, k), (40, 8)))
    options = {"device": device, "post_ops": post_ops, "fpmath": "tf32", "race_seed": 1}
    result = emugpu.matmul(a, b.T, out=old.copy(), **options)
    assert_close(result, a, b.T, out=old, **options)
    with pytest.raises(AssertionError, match="out of tolerance"):
        assert_close(result[::-1], a, b.T, out=old, **options)


F16, BF16, E4M3 = np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
ARITHMETICS = {
    "f16 sums": (F16, {}),
    "f16 sums without split-K": (F16, {"impl": "ref_gemm"}),
    "f16 blocks": (F16, {"device": "iris-xe-96+onednn-3.13"}),
    "f16 sums in a unit": (F16, {"device": "h100+cublas", "accumulate": "f16"}),
    "f16 in a unit": (F16, {"device": "a100"}),
    "bf16": (BF16, {}),
    "bf16 parts": (BF16, {"device": "h100+cublas"}),
    "f32": (np.float32, {}),
    "tf32": (np.float32, {"device": "h100+cublas", "fpmath": "tf32"}),
    "f32 as bf16": (np.float32, {"device": "arc-b580", "fpmath": "bf16"}),
    "fp8": (E4M3, {"device": "h100+cublas"}),
    "fast fp8": (E4M3, {"device": "h100+cublas", "accumulate": "relaxed"}),
    "u4": ("u4", {"device": "arc-b580", "dtype": "bf16"}),
    "nvfp4": ("nvfp4", {"device": "h100+cublas", "dtype": "bf16"}),
    "s8": (np.int8, {"device": "arc-b580", "dtype": "f32", "accumulate": "relaxed"}),
}


def factors(draw, dtype, k):
    a, b = draw((16, k)), draw((64, k)).T
    if isinstance(dtype, str):
        return a.astype(BF16), emugpu.quantize(b.astype(BF16), dtype, group=32)
    return (a.astype(dtype), b.astype(dtype))


def in_float64(a, b, like):
    wide = b.astype(float) if isinstance(b, np.ndarray) else b.dequantize()
    return (a.astype(float) @ wide).astype(like.dtype)


@pytest.mark.parametrize("name", ARITHMETICS)
@pytest.mark.parametrize(("k", "lost"), [(1024, 16), (4096, 32), (16384, 128)])
def test_a_lost_block_of_k_fails(rng, name, k, lost):
    dtype, options = ARITHMETICS[name]
    a, b = factors(rng.standard_normal, dtype, k)
    result = emugpu.matmul(a, b, **options)
    for right in (result, in_float64(a, b, result)):
        assert_close(right, a, b, **options)
    without = a.copy()
    without[:, k // 2 : k // 2 + lost] = 0
    for wrong in (emugpu.matmul(without, b, **options), in_float64(without, b, result)):
        with pytest.raises(AssertionError, match="out of tolerance"):
            assert_close(wrong, a, b, **options)


@pytest.mark.parametrize("dtype", [BF16, np.float32])
def test_a_lost_block_fails_among_a_million_products(rng, dtype):
    a, b = rng.standard_normal((2, 4, 2**20), np.float32).astype(dtype)
    assert_close(emugpu.matmul(a, b.T, dtype="f32"), a, b.T)
    with pytest.raises(AssertionError, match="out of tolerance"):
        assert_close(emugpu.matmul(a[:, 16:], b.T[16:], dtype="f32"), a, b.T)


@pytest.mark.parametrize("name", ARITHMETICS)
def test_roundings_that_all_point_one_way_pass(name):
    dtype, options = ARITHMETICS[name]
    a, b = factors(lambda shape: np.full(shape, 1.1), dtype, 4096)
    assert_close(emugpu.matmul(a, b, **options), a, b, **options)


@pytest.mark.parametrize("name", ["f16 sums", "f16 sums in a unit", "bf16 parts", "tf32"])
def test_another_order_of_the_same_roundings_passes(rng, name):
    dtype, options = ARITHMETICS[name]
    a, b = factors(rng.standard_normal, dtype, 4096)
    backwards = emugpu.matmul(a[:, ::-1].copy(), b.T[:, ::-1].copy().T, **options)
    assert_close(backwards, a, b, **options)


def test_a_verdict_writes_nothing_and_logs_nothing(rng, monkeypatch, capsys):
    a, b = factors(rng.standard_normal, F16, 4096)
    old, mask = np.ones((64, 16), F16).T, np.full((16, 64), 7, np.uint8)
    options = {"post_ops": [Sum()], "dropout": emugpu.Dropout(0.5, 1, mask), "accumulate": "f16"}
    monkeypatch.setenv("EMUGPU_VERBOSE", "1")
    for extra in (options, {"post_ops": [Sum()]}):
        with pytest.raises(AssertionError, match="out of tolerance"):
            assert_close(old, a, b, out=old, **extra)
    assert (old == 1).all()
    assert (mask == 7).all()
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("dtype", ["f8_e4m3", "f8_e5m2"])
def test_an_fp8_result_must_overflow_as_the_library_has_it(dtype):
    a = np.full((4, 64), 100, np.float16)
    results = {x: emugpu.matmul(a, a.T, dtype=dtype, device=x) for x in ("h100", "arc-b580")}
    for device, other in (("h100", "arc-b580"), ("arc-b580", "h100")):
        assert_close(results[device], a, a.T, device=device)
        with pytest.raises(AssertionError, match="16 of 16"):
            assert_close(results[other], a, a.T, device=device)


def test_a_tensor_cores_unsplit_sum_passes_where_the_library_would_split_k(rng):
    a, b = (rng.random(shape).astype(np.float16) for shape in ((16, 16384), (16384, 64)))
    assert emugpu.plan(a, b, device="h100", dtype="f32").strategy.split_k > 1
    assert_close(emugpu.mma(a, b, device="h100"), a, b, device="h100")
    halves = emugpu.matmul(a, b, device="h100", dtype="f32", strategy=emugpu.Strategy(split_k=2))
    assert_close(halves, a, b, device="h100")
    with pytest.raises(AssertionError, match="out of tolerance"):
        assert_close(emugpu.mma(a[:, 16:], b[16:], device="h100"), a, b, device="h100")


@pytest.mark.parametrize("lost", [64, 512, 2048])
def test_lost_blocks_fail_though_an_unsplit_fp8_sum_errs_more(rng, lost):
    a, b = (rng.random(shape).astype(E4M3) for shape in ((16, 16384), (16384, 64)))
    options = {"device": "h100", "dtype": "f32", "accumulate": "relaxed"}
    assert emugpu.plan(a, b, **options).strategy.split_k > 1
    unsplit = emugpu.matmul(a, b, strategy=emugpu.Strategy(split_k=1), **options)
    assert_close(unsplit, a, b, **options)
    without = a.copy()
    without[:, :lost] = 0
    with pytest.raises(AssertionError, match="out of tolerance"):
        assert_close(emugpu.matmul(without, b, **options), a, b, **options)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("dtype", "just_over"), [("f8_e4m3", 456), ("f8_e5m2", 59392), ("f16", 65512)]
)
def test_only_stochastic_rounding_overflows_just_over_the_largest_value(dtype, just_over, sign):
    a, b = np.full((16, 1), sign * just_over, np.float32), np.ones((1, 16), np.float32)
    options = {"device": "arc-b580", "dtype": dtype}
    result = emugpu.matmul(a, b, rounding=emugpu.Stochastic(1), **options)
    assert 0 < np.isfinite(result).sum() < result.size
    assert_close(result, a, b, rounding=emugpu.Stochastic(1), **options)
    with pytest.raises(AssertionError, match="out of tolerance"):
        assert_close(result, a, b, **options)
