"""Where oneDNN 3.13's kernel is simply wrong: the intended result, and the hazard's name."""

import ml_dtypes
import numpy as np
import pytest

import emugpu

DEVICES = ["arc-a770", "max-1550", "arc-140v", "arc-b580", "arc-b390"]


def outcome(src, weights, **options):
    hazards = emugpu.plan(src, weights, **options).hazards
    return emugpu.matmul(src, weights, **options), [hazard.name for hazard in hazards]


@pytest.mark.parametrize("old", [0, 5])
@pytest.mark.parametrize(
    ("dtype", "factor", "scale", "has_hazard"),
    [
        (np.float32, 2**-5, None, True),
        (np.int8, 1, 2**-10, True),
        (np.float16, 2**-5, None, False),  # a second pass converts the whole sum
    ],
)
def test_an_s32_result_is_rounded_once(dtype, factor, scale, has_hazard, old):
    seen = set()
    for device in DEVICES:
        for rows, k in ((1, 3072), (16, 7168)):
            src, weights = np.full((rows, k), factor, dtype), np.full((k, 64), factor, dtype)
            options = {"scales": {"weights": scale}, "post_ops": [emugpu.Sum()] * bool(old)}
            out = np.full((rows, 64), old, np.int32)
            result, hazards = outcome(src, weights, out=out, device=device, **options)
            assert (result == k // 1024 + old).all(), device
            seen.update(hazards)
    assert seen == ({"s32_atomics"} if has_hazard else set())


@pytest.mark.parametrize("device", DEVICES)
def test_whole_parts_are_no_hazard(device):
    src, weights = np.ones((1, 4096), np.int8), np.ones((4096, 64), np.int8)
    for accumulate in (None, "relaxed"):
        result, hazards = outcome(src, weights, device=device, accumulate=accumulate)
        assert (result == 4096).all()
        assert hazards == []


@pytest.mark.parametrize("device", DEVICES)
def test_an_old_f16_result_keeps_its_fraction_beside_an_integer_sum(device):
    ones, out = np.ones((32, 32), np.int8), np.full((32, 32), 0.75, np.float16)
    result, hazards = outcome(ones, ones, out=out, post_ops=[emugpu.Sum()], device=device)
    assert (result == 32.75).all()
    assert hazards == ["sum_in_s32"]


@pytest.mark.parametrize(
    ("scheme", "size"), [("f8_e5m2", 1e-3), ("f8_e4m3", 1e-4), ("mxfp8", 2**-17)]
)
def test_small_fp8_weights_keep_their_value(rng, backend, scheme, size):
    weights = emugpu.quantize(rng.uniform(0.7, 1, (256, 64)) * size, scheme, group=32)
    src = np.ones((64, 256), np.float16)
    result, hazards = outcome(src, weights, dtype="f32", device="arc-b580", backend=backend)
    np.testing.assert_allclose(result[0], weights.dequantize().sum(axis=0), rtol=2**-9)
    assert hazards == ["fp8_scale_underflow"]


def test_fp8_scales_that_f16_holds_round_as_on_the_gpu(rng):
    src = rng.standard_normal((64, 256)).astype(np.float16)
    weights = rng.standard_normal((256, 64)).astype(ml_dtypes.float8_e5m2)
    scales = rng.uniform(1e-4, 1, (8, 64)).astype(np.float32)
    (wide, _), (narrow, hazards) = (
        outcome(src, weights, scales={"weights": x}, dtype="f32", device="arc-b580")
        for x in (scales, scales.astype(np.float16))
    )
    assert wide.tobytes() == narrow.tobytes()
    assert hazards == []


def test_a_steep_soft_relu_stays_finite():
    src, weights = np.ones((1, 1), np.float32), np.full((1, 16), 50, np.float32)
    post_ops = [emugpu.Eltwise("soft_relu", 2)]
    result, hazards = outcome(src, weights, post_ops=post_ops, device="arc-b580")
    assert (result == 50).all()
    assert hazards == ["soft_relu_overflow"]


def test_a_nan_in_fp8_weights_stays_in_its_column():
    weights = np.ones((6, 23), ml_dtypes.float8_e5m2).T
    weights[0, 3] = np.nan
    result, hazards = outcome(np.ones((10, 23), np.float16), weights, device="max-1550")
    np.testing.assert_array_equal(result[0], [23, 23, 23, np.nan, 23, 23])
    assert hazards == ["reads_beyond_k"]
