"""A few rows with many partial sums, which the engine computes chain by chain."""

import ml_dtypes
import numpy as np
import oracle
import pytest
from oracle.reduction import summed
from seeds import seeds

from emugpu.api.execution import run_arithmetic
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
