"""`assert_close` takes every device's own result, whatever it rounds on the way."""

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
