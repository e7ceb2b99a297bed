"""`einsum` and `conv` on matrix units have the bits of `matmul` on the same matrices."""

import ml_dtypes
import numpy as np
import oracle
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import emugpu

CASES = [
    ("h100", ml_dtypes.bfloat16, {}),
    ("h100", np.float32, {"fpmath": "tf32"}),
    ("v100", np.float16, {"accumulate": "f16"}),
    ("arc-b580", np.float16, {"race_seed": 3}),
    ("max-1550", np.float32, {"deterministic": True}),
]


@pytest.mark.parametrize(("device", "dtype", "modes"), CASES)
def test_einsum(rng, device, dtype, modes):
    q, k = rng.standard_normal((2, 3, 20, 600)).astype(dtype)
    got = emugpu.einsum("bqd,bkd->bqk", q, k, device=device, **modes)
    oracle.assert_same_bits(got, emugpu.matmul(q, k.mT, device=device, **modes))


@pytest.mark.parametrize(("device", "dtype", "modes"), CASES)
def test_conv(rng, backend, device, dtype, modes):
    image = rng.standard_normal((2, 40, 7, 7)).astype(dtype)
    kernel, bias = (rng.standard_normal(shape).astype(dtype) for shape in ((24, 40, 3, 3), 24))
    got = emugpu.conv(image, kernel, bias, device=device, backend=backend, **modes)
    windows = sliding_window_view(image, (3, 3), (2, 3)).transpose(0, 2, 3, 1, 4, 5)
    columns, weights = windows.reshape(50, 360), kernel.reshape(24, 360).T
    expected = emugpu.matmul(columns, weights, bias=bias, device=device, **modes)
    oracle.assert_same_bits(got.transpose(0, 2, 3, 1).reshape(50, 24), expected)
