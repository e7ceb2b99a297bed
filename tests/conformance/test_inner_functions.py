"""erf, log1p and expm1, which no eltwise algorithm shows over their whole range."""

import ctypes
import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import oracle
import pytest
from conformance.arrays import sweep

import emugpu

FUNCTIONS = {"erf": np.vectorize(math.erf), "log1p": np.log1p, "expm1": np.expm1}
SOURCE = '#include "scalar.h"\n#include "functions.h"\n' + "".join(
    f"void {name}_all(float *x, int n) {{ while (n--) x[n] = emu_{name}(x[n]); }}\n"
    for name in FUNCTIONS
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    path = tmp_path_factory.mktemp("functions") / "functions.so"
    headers = Path(emugpu.__file__).parent / "numerics"
    flags = ["-O2", "-ffp-contract=off", "-shared", "-fPIC", "-I", headers, "-o", path]
    subprocess.run(["cc", *flags, "-x", "c", "-", "-lm"], input=SOURCE, text=True, check=True)
    return ctypes.CDLL(str(path))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_4_ulp(name, library):
    x = sweep(2**18)
    got = x.copy()
    library[f"{name}_all"](ctypes.c_void_p(got.ctypes.data), got.size)
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name](x.astype(np.float64))
    assert oracle.ulps(got, exact).max() <= 4
    assert (np.signbit(got) == np.signbit(exact))[~np.isnan(exact)].all()
