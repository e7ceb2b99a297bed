import numpy as np
import pytest

import emugpu
from emugpu.testing import assert_close


@pytest.mark.emugpu(fail_on_hazard=True, budget_ms=5)
def test_projection(emugpu_device):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((64, 768)).astype(np.float16)
    w = rng.standard_normal((768, 768)).astype(np.float16)
    assert_close(emugpu.matmul(x, w), x, w)
