"""Philox dropout, seen through its mask."""

import numpy as np
import oracle
import pytest
from conformance.arrays import F32, LAYOUTS, random
from conformance.checks import Expectation, agrees

import emugpu

WORDS = {
    0: "5d940e0d a2b00d17 b28f2140 67392736 4370f0b1 32923ca0 be7ac440 f1b0deb9",
    12345678: "62342819 8555fcda eaf7eac5 98beb49b 167fd749 75f28f49 1b3909a9 5c04ad05",
    -1: "da67ed3f cef54928 00fbd6b7 adcd070d 2d60d236 8d90132a 95fb75a2 20e0e921",
}
MASKS = {
    0: "1111111111111111",
    0.001: "1111111111111111",
    0.1: "1111011111111111",
    0.25: "1111010111111111",
    0.5: "0111000011111011",
    0.9: "0010000000010000",
    1: "0000000000000000",
}


def drop_ones(count, p, seed, **options):
    dropout = emugpu.Dropout(p, seed, mask=np.full((1, count), 7, np.uint8))
    ones = np.ones((1, 1), F32), np.ones((1, count), F32)
    return emugpu.matmul(*ones, dropout=dropout, **options)[0], dropout.mask[0]


def assert_word(index, seed, word):
    """An element is kept while p * 2^32 <= its word, which p can pin down to 24 bits."""
    just_kept, just_dropped = (word >> 8) / 2**24, ((word >> 8) + 1) / 2**24
    assert drop_ones(index + 1, just_kept, seed)[1][index] == 1
    assert drop_ones(index + 1, just_dropped, seed)[1][index] == 0


@pytest.mark.parametrize("seed", WORDS)
def test_the_first_words(seed):
    words = [int(word, 16) for word in WORDS[seed].split()]
    assert oracle.random_words(range(8), seed).tolist() == words
    for index, word in enumerate(words):
        assert_word(index, seed, word)


def test_a_distant_word():
    assert oracle.random_words([1000003], 843921) == [0x8E04D731]
    assert_word(1000003, 843921, 0x8E04D731)


def test_masks_and_rescaling(backend):
    for p, digits in MASKS.items():
        result, mask = drop_ones(16, p, 12345678, backend=backend)
        assert "".join(map(str, mask)) == digits
        kept = 0 if p == 1 else np.float32(1) / (1 - np.float32(p))
        oracle.assert_same_bits(result, mask * np.float32(kept))


def test_a_negative_seed_is_read_as_unsigned():
    oracle.assert_same_bits(drop_ones(99, 0.5, -2)[1], drop_ones(99, 0.5, 2**32 - 2)[1])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_pattern_does_not_depend_on_any_layout(layout, rng):
    src, weights, shape = random(rng, (2, 7, 3)), random(rng, (3, 9)), (2, 7, 9)
    for out_layout, mask_layout in ((layout, "dense"), ("dense", layout)):
        dropout = emugpu.Dropout(0.4, 5, LAYOUTS[mask_layout](np.zeros(shape, np.uint8)))
        agrees(src, weights, out=LAYOUTS[out_layout](random(rng, shape)), dropout=dropout)


def test_a_large_result_on_every_cpu_path(rng, cpu_paths):
    dropout = emugpu.Dropout(0.3, 99, np.empty((3, 301, 203), np.uint8))
    call = Expectation(random(rng, (3, 301, 20)), random(rng, (20, 203)), dropout=dropout)
    for label in cpu_paths():
        call.verify(label)


def test_a_dropped_infinity_or_nan_is_zero():
    weights = np.array([[np.inf, np.nan] * 8], F32)
    got = agrees(np.ones((1, 1), F32), weights, dropout=emugpu.Dropout(0.5, 12345678))
    assert "".join(str(int(x != 0)) for x in got[0]) == MASKS[0.5]
