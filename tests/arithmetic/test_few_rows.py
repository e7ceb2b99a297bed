"""A few rows with many partial sums, which the engine computes chain by chain."""

import tracemalloc

import ml_dtypes
import numpy as np
import oracle
import pytest
from oracle.reduction import summed
from seeds import seeds

import emugpu
from emugpu.api.execution import run_arithmetic
from emugpu.backends.cpu import kept_tables
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.dot import vector_dot
from emugpu.plans.reduction import Level, Reduction
from emugpu.problem.dtypes import DType

FMA = vector_dot(DType.F32)


def tree(threads, run=1):
    return (Level(parts=2, chunk=run),) * (threads.bit_length() - 1)


def product(src, weights, levels, bias=None):
    arithmetic = Arithmetic(FMA, Reduction(src.shape[-1], levels))
    out = np.empty((*src.shape[:-1], weights.shape[-1]), np.float32)
    return run_arithmetic(
        "test", lambda *_: arithmetic, src, weights, "h100", None, out=out, bias=bias
    )


def expected(src, weights, levels, bias=None):
    pairs = zip(src.astype(np.float32), weights.astype(np.float32), strict=True)
    return np.array([summed(a, b, FMA, levels, {"bias": bias}, None) for a, b in pairs])


@pytest.mark.parametrize("seed", seeds(30, 300))
def test_random_orders_types_and_layouts(seed, cpu_paths):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def matrix(*shape):
        values = rng.standard_normal(shape).astype(type_)
        along_k = values.mT.copy().mT
        backwards = along_k[..., ::-1].mT.copy().mT[..., ::-1]
        spaced = np.repeat(values, 2, -1)[..., ::2]
        return pick(values, values, along_k, along_k, along_k, backwards, spaced)

    type_ = pick(np.float32, np.float32, np.float16, ml_dtypes.bfloat16, ">f4")
    few, many = pick(1, 1, 1, 1, 2, 3, 7, 32), pick(1, 5, 32, 77, 300)
    (m, n), k = pick((few, many), (few, many), (many, few)), pick(3, 64, 80, 333, 512, 1100)
    threads, run = pick(2, 4, 16, 16, 32, 64), pick(1, 1, 1, 2, 3, 4, 37, 64)
    levels = pick(
        tree(threads, run),
        (Level(parts=threads, chunk=run, onto=pick("nothing", "zero")),),
        (Level(parts=16, chunk=1), Level(chunk=16)),
        (Level(parts=3, chunk=128), *tree(128)),
        (Level(parts=100),),
        (Level(parts=9, chunk=run, buffers=5, last_leads=pick(False, True)), *tree(threads // 2)),
    )
    how = pick({}, {"stored_as": DType.BF16}, {"onto": "bias"}, {"type": DType.F16})
    levels = (Level(parts=3, multiple=pick(1, 32), **how),) * pick(0, 0, 1) + levels
    src, weights = matrix(2, m, k), matrix(2, k, n)
    bias = rng.standard_normal(n, np.float32) if levels[0].onto == "bias" else None
    wanted = expected(src, weights, levels, bias)
    for label in cpu_paths(threads=(1, 3)):
        oracle.assert_same_bits(product(src, weights, levels, bias), wanted, f"{levels}, {label}")


PAIRED = (*tree(128, 2), Level(parts=2, chunk=1))
TREES = {
    "two in runs": (tree(2, 37), (80, 333)),
    "two singly": (tree(2), (7, 1101)),
    "four in runs": (tree(4, 20), (80, 1101)),
    "four singly": (tree(4), (64, 1103)),
    "eight in runs": (tree(8, 10), (67, 80)),
    "eight singly": (tree(8), (5, 83)),
    "runs of four": (tree(16, 4), (53, 128)),
    "dot": ((Level(parts=3, chunk=256), *PAIRED), (641, 2001)),
    "dot in steps": ((Level(parts=9, chunk=256, buffers=4), *PAIRED), (2304,)),
    "dot unpaired": ((Level(parts=3, chunk=128), *tree(128)), (300, 1000)),
}


@pytest.mark.parametrize("name", TREES)
def test_trees_over_weights_that_are_contiguous_along_k(name, rng, cpu_paths):
    """One batch entry's products are all -0, so that any stray +0 shows."""
    levels, sizes = TREES[name]
    for k, type_ in [*((k, np.float32) for k in sizes), (sizes[-1], ml_dtypes.bfloat16)]:
        src, weights = (rng.standard_normal((2, rows, k)) for rows in (1, 75))
        src[0], weights[0] = -1e-30, 1e-30
        src, weights = src.astype(type_), weights.astype(type_).mT
        wanted = expected(src, weights, levels)
        for label in cpu_paths(threads=(1,)):
            oracle.assert_same_bits(product(src, weights, levels), wanted, f"{k}, {label}")


def test_the_tables_of_a_long_decode_stay_within_the_budget(monkeypatch, rng):
    monkeypatch.setattr(kept_tables, "BUDGET_BYTES", 2**20)
    src, weights = rng.standard_normal((1, 20_100), np.float32), np.ones((20_100, 24), np.float32)
    arithmetic = emugpu.plan(src[:, :20_000], weights[:20_000], device="h100").arithmetic
    assert arithmetic.reduction.levels

    def step(k):
        return emugpu.matmul(src[:, :k], weights[:k], device="h100")

    first = step(20_000)
    tracemalloc.start()
    try:
        for k in range(20_001, 20_100):
            step(k)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 4 * 2**20  # The k indices alone take twice that.
    oracle.assert_same_bits(step(20_000), first)


@pytest.mark.parametrize("onto", ["nothing", "zero"])
@pytest.mark.parametrize("k", [31, 32])
@pytest.mark.parametrize("order", "CF")
def test_only_an_empty_partition_or_a_zero_start_loses_a_negative_zero(order, k, onto, cpu_paths):
    src = np.full((1, k), -1e-30, np.float32)
    weights = np.full((k, 40), 1e-30, np.float32, order)
    zero = -0.0 if (k, onto) == (32, "nothing") else 0.0
    for label in cpu_paths(threads=(1,)):
        result = product(src, weights, (Level(parts=32, chunk=1, onto=onto),))
        oracle.assert_same_bits(result, np.full((1, 40), zero, np.float32), label)


def test_buffers_take_the_partitions_in_turn_and_the_last_one_leads():
    t = np.random.default_rng(0).standard_normal((9, 1, 500), np.float32)
    levels = (Level(parts=9, buffers=5, last_leads=True),)
    wanted = t[8] + (t[0] + t[5]) + (t[1] + t[6]) + (t[2] + t[7]) + t[3] + t[4]
    oracle.assert_same_bits(product(np.ones((1, 9), np.float32), t[:, 0], levels), wanted)
