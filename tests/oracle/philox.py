"""Dropout's random stream: Philox4x32-10 with oneDNN's counter."""

import math
from fractions import Fraction

import numpy as np

WORD = np.uint64(0xFFFFFFFF)
HALF = np.uint64(32)


def random_words(index, seed):
    index = np.asarray(index, np.uint64)
    lane = index % np.uint64(4)
    c0, c1, c2, c3 = ((index - lane + np.uint64(i)) & WORD for i in range(4))
    for step in range(10):
        k0, k1 = (np.uint64((seed + step * bump) % 2**32) for bump in (0x9E3779B9, 0xBB67AE85))
        p, q = c0 * np.uint64(0xD2511F53), c2 * np.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (q >> HALF) ^ c1 ^ k0, q & WORD, (p >> HALF) ^ c3 ^ k1, p & WORD
    return np.choose(lane.astype(int), [c0, c1, c2, c3])


def keep_mask(shape, p, seed):
    threshold = max(math.ceil(Fraction(float(np.float32(p))) * 2**32) - 1, 0)
    words = random_words(np.arange(math.prod(shape)), seed)
    return (words > threshold).astype(np.uint8).reshape(shape)
