"""Every set of goldens, quickly enough for an emulated CPU.

Two sets allow a tolerance, so checksums recorded from emugpu on x86-64 pin their bits as well.
"""

import ctypes
import platform
import zlib

import numpy as np
import oracle
import pytest
from conformance import goldens
from conformance import test_low_precision_goldens as low_precision
from libraries import test_cublas_results as cublas

import emugpu


def checksum(results):
    total = 0
    for result in results:
        wide = result.astype(np.float64)
        total = zlib.crc32(np.where(np.isnan(wide), 7, wide).astype("<f8"), total)
    return total


def test_nocopy(cpu_paths):
    for label in cpu_paths(threads=[2]):
        for row in goldens.NOCOPY_INDEX[::3]:
            golden = goldens.nocopy_golden(row["file"])
            if not row["quirk"]:
                oracle.assert_same_bits(golden.run(), golden.expected, f"{row['file']}, {label}")


def test_matmul(cpu_paths):
    for label in cpu_paths(threads=[2]):
        results = (goldens.matmul_golden(case).run() for case in goldens.MATMUL_CASES)
        assert checksum(results) == 0x28349261, label


def test_low_precision(cpu_paths):
    for label in cpu_paths(threads=[2]):
        results = (low_precision.verify(case, packed=True) for case in low_precision.CASES.values())
        assert checksum(results) == 0x0EEF26D1, label


def test_cublas():
    for line in [line for line in cublas.SAMPLE if line["split_allowed"]][:6]:
        assert cublas.outcome(line)[0], line


@pytest.mark.needs_hardware
@pytest.mark.skipif(platform.machine() != "aarch64", reason="sets FPCR through glibc")
def test_arms_floating_point_mode_is_ignored_and_restored(rng):
    pair = [rng.standard_normal((40, 40), np.float32) * np.float32(1e-20) for _ in range(2)]
    expected = emugpu.matmul(*pair)
    libm, before, state = ctypes.CDLL("libm.so.6"), *((ctypes.c_uint32 * 2)() for _ in range(2))
    flush_and_truncate = 1 << 24 | 3 << 22
    libm.fegetenv(before)
    state[0] = before[0] | flush_and_truncate
    libm.fesetenv(state)
    got = emugpu.matmul(*pair)
    libm.fegetenv(state)
    libm.fesetenv(before)
    oracle.assert_same_bits(got, expected)
    assert state[0] & flush_and_truncate == flush_and_truncate
