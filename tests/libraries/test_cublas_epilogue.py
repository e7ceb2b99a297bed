"""What cuBLAS does at the edges: overflow into fp8, the sign of zero, and tf32 for one row."""

import ml_dtypes
import numpy as np
import pytest

import emugpu

E4M3 = ml_dtypes.float8_e4m3fn


@pytest.mark.parametrize("device", ["h100", "rtx-4090", "b200"])
@pytest.mark.parametrize(("dtype", "largest"), [("f8_e4m3", 448), ("f8_e5m2", 57344)])
@pytest.mark.parametrize("impl", ["cublas", "ref_matmul"])
def test_an_fp8_result_saturates_and_keeps_nan(device, dtype, largest, impl, backend):
    a = np.array([[256] * 16, [-256] * 16, [np.nan] * 16, [2**-9] * 16], E4M3)
    b = np.full((16, 16), 32, E4M3)
    got = emugpu.matmul(a, b, dtype=dtype, device=device, impl=impl, backend=backend)
    np.testing.assert_array_equal(got[:, 0].astype(np.float32), [largest, -largest, np.nan, 1])


@pytest.mark.parametrize("device", ["h100", "rtx-4090"])
def test_one_negative_scale_leaves_zero_positive_and_scales_for_rows_do_not(device, backend):
    a, b = np.zeros((16, 32), E4M3), np.ones((32, 16), E4M3)
    options = {"device": device, "backend": backend}
    for scale in (-3.0, np.full((1, 1), -3, np.float32)):
        assert not np.signbit(emugpu.matmul(a, b, scales={"src": scale}, **options)).any()
    halves = a.astype(np.float16), b.astype(np.float16)
    assert not np.signbit(emugpu.gemm(*halves, alpha=-3, **options)).any()
    by_row = {"src": np.full((16, 1), -3, np.float32)}
    assert np.signbit(emugpu.matmul(a, b, scales=by_row, **options)).all()


@pytest.mark.parametrize(
    ("m", "n", "expected"), [(1, 8, 1 + 2**-20), (8, 1, 1 + 2**-20), (2, 2, 1)]
)
def test_a_matrix_by_a_vector_never_takes_tf32(m, n, expected):
    a, b = np.full((m, 8), 1 + 2**-20, np.float32), np.full((8, n), 1 / 8, np.float32)
    assert (emugpu.matmul(a, b, device="h100", fpmath="tf32") == expected).all()


@pytest.mark.parametrize(("added", "expected"), [(1, 2048), (3, 2056)])
def test_ada_rounds_fp8_sums_to_even_in_f16_after_every_16_terms(added, expected):
    a = np.array([([added] + [0] * 15) * 2], E4M3)
    got = emugpu.mma(a, np.ones((32, 1), E4M3), np.float16([[2048]]), device="rtx-4090")
    assert (got.dtype, got.item()) == (np.float16, expected)
