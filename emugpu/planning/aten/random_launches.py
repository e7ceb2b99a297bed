"""How PyTorch's random kernels deal Philox's words to the elements of a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations

from emugpu.planning.aten.card import Card
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.philox_plan import PhiloxPlan
from emugpu.plans.row_order import WARP

_BLOCK = 256
_SAMPLING_BLOCK = 128

FIXED_INCREMENTS = {"poisson": 20, "binomial": 44, "_standard_gamma": 12, "_sample_dirichlet": 12}
"""What kernels that reject some of their draws add to the offset."""


def plan_grid_stride(card: Card, count: int, words: int = 1) -> PhiloxPlan:
    """The kernel of most distributions, in which each of `count` elements takes 1 or 2 words."""
    resident = card.multiprocessors * (card.threads_per_multiprocessor // _BLOCK) * _BLOCK
    threads = min(round_up(count, _BLOCK), max(resident, _BLOCK))
    return PhiloxPlan(count * words, threads, round_up(ceil_div(count * words, threads), 4), words)


def plan_pairs(card: Card, count: int, words: int = 1) -> PhiloxPlan:
    """The same kernel for normal numbers. A thread makes two at a time, from twice `words`."""
    plan = plan_grid_stride(card, count, words)
    return plan._replace(length=round_up(count, 2 * plan.threads) * words, run=2 * words)


def dropout_vector(count: int, itemsize: int, offset: int, is_dense: bool) -> int:
    """The elements that a thread loads at once. Unless that is 1, they are in memory's order."""
    return math.gcd(16 // itemsize, count, offset) if is_dense else 1


def plan_dropout(card: Card, count: int, vector: int) -> PhiloxPlan:
    return plan_grid_stride(card, count)._replace(run=vector, kept=2 if vector == 2 else 4)


def plan_bernoulli(count: int) -> PhiloxPlan:
    """With a tensor of probabilities, each thread has four neighbouring elements."""
    return PhiloxPlan(count, ceil_div(count, 4), 12, run=4)


def memory_order(shape: Sequence[int], *strides: Sequence[int]) -> list[int]:
    """The dimensions from the slowest on. Two change places if no strides are against it."""
    order = [dim for dim, size in enumerate(shape) if size > 1]
    for i, j in combinations(range(len(order)), 2):
        gaps = [each[order[j]] - each[order[i]] for each in strides]
        if max(gaps) > 0 <= min(gaps):
            order[i], order[j] = order[j], order[i]
    return order + [dim for dim, size in enumerate(shape) if size <= 1]


def plan_samples(rows: int, samples: int) -> PhiloxPlan:
    """`multinomial` with replacement has a thread for each sample, and whole blocks for a row."""
    threads = rows * round_up(samples, _SAMPLING_BLOCK)
    return PhiloxPlan(threads, threads, 4, kept=1)


def normalising_threads(categories: int) -> int:
    """The threads that add up a row of probabilities, before samples are drawn from it."""
    return min(round_up(categories, WARP), WARP * WARP)


def attention_increment(backend: str, heads: int, queries: int, keys: int) -> int:
    """What a fused attention kernel with dropout adds to the offset, for all batches' heads."""
    return heads * WARP if backend == "flash" else round_up(heads * queries * keys, 4)


def permutation_key_bits(count: int) -> int:
    """`randperm` sorts random keys of so many bits that nine times in ten no two are equal."""
    return min(64, math.ceil(math.log2(count - (6 * count**2 + 1) / (12 * math.log(0.9)))))


def integer_words(span: int) -> int:
    """The words that an integer from a range of this length takes."""
    return 2 if span >= 1 << 28 else 1


def representable_range(low: int, high: int, digits: int) -> tuple[int, int]:
    """Narrow [low, high), so that no integer in it leaves it when it is rounded to a float."""

    def spacing(number: int) -> int:
        return 1 << max(abs(number).bit_length() - digits, 0)

    def rounded(number: int) -> int:
        return round(number / spacing(number)) * spacing(number)

    if rounded(low + 1) < low:
        low = rounded(low + 1) + spacing(low + 1)
    if rounded(high - 1) >= high:
        high = rounded(high - 1) - spacing(high - 1)
    return low, high
