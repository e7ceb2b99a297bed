import ml_dtypes
import numpy as np
import pytest

from emugpu.tools.bits import GuardedArray


@pytest.mark.parametrize("strides", [(4, 1), (-4, 1), (1, -5)])
def test_only_a_write_outside_the_array_is_stray(strides):
    guarded = GuardedArray((2, 3), strides, np.array(np.nan, ml_dtypes.bfloat16), margin=8)
    guarded.array[...] = 1
    assert not guarded.stray_writes().size
    guarded.array.base[[7, 10, -8]] = 0
    gap = [2] * (strides == (1, -5))
    assert guarded.stray_writes().tolist() == [-1, *gap, guarded.span]
