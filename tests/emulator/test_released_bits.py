"""Accuracy leaves the last bits of the transcendental functions open, but users rely on them.

The checksums were recorded from emugpu itself. They guard against change, not against error.
"""

import zlib

import numpy as np
import pytest

import emugpu

CHECKSUMS = {
    "exp": 0xA204E6AA,
    "log": 0xD65EB89B,
    "tanh": 0x0FE5BF9D,
    "pow": 0xAAA7AB74,
    "elu": 0x5FD3687B,
    "logistic": 0xF9D53915,
    "swish": 0xC37B4F44,
    "soft_relu": 0xB78A30F3,
    "logsigmoid": 0xEEEDEE23,
    "mish": 0x8AF2B5F6,
    "gelu_tanh": 0x3FFBFB78,
    "gelu_erf": 0x46E3C780,
}


def checksum(alg):
    patterns = (np.arange(2**16, dtype=np.uint32) * np.uint32(65521)).view(np.float32)
    moderate = np.arange(-(2**15), 2**15, dtype=np.float32) / np.float32(1637)
    x = np.concatenate([patterns, moderate])[:, None]
    op = emugpu.Eltwise(alg, 0.75, 1.5)
    y = emugpu.matmul(x, np.ones((1, 1), np.float32), post_ops=[op])
    return zlib.crc32(np.where(np.isnan(y), np.float32(7), y).astype("<f4"))


@pytest.mark.parametrize("alg", CHECKSUMS)
def test_the_bits_are_unchanged(alg, cpu_paths):
    for path in cpu_paths(threads=(1,)):
        assert checksum(alg) == CHECKSUMS[alg], path
