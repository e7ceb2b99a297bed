"""Sizes that cross cache blocks and launches, and are shared among threads."""

import itertools

import numpy as np
import oracle
import pytest
from conformance.arrays import F16, F32, S8, U8, pick, random, transposed_if
from conformance.checks import Expectation
from oracle import BF16

import emugpu

KINDS = {
    "f32": (F32, F32, {}),
    "f16": (F16, F16, {}),
    "u8s8": (U8, S8, {"zero_points": {"src": 3, "weights": -2}}),
    "s8u8": (S8, U8, {}),
    "bf16": (BF16, BF16, {"dtype": F32}),
    "f32_ref_gemm": (F32, F32, {"impl": "ref_gemm"}),
    "f16_ref_gemm": (F16, F16, {"impl": "ref_gemm"}),
    "f32_ref_matmul": (F32, F32, {"impl": "ref_matmul"}),
    "u8s8_ref_matmul": (U8, S8, {"scales": {"src": 0.5}, "zero_points": {"src": 3}}),
}
# (batch..., M, N, K)
SHAPES = [(131, 203, 2101), (4201, 37, 70), (37, 4201, 70), (5, 7, 67, 61, 65), (701, 3, 5, 9)]
LARGER_SHAPES = [(530, 600, 1100), (4201, 4130, 9), (3, 130, 70, 5000)]


def operands(rng, kind, shape):
    *batch, m, n, k = shape
    src_type, weights_type, options = KINDS[kind]
    src, weights = random(rng, (*batch, m, k), src_type), random(rng, (*batch, k, n), weights_type)
    return transposed_if(rng.integers(2), src), transposed_if(rng.integers(2), weights), options


@pytest.mark.parametrize(
    "shape", SHAPES + [pytest.param(s, marks=pytest.mark.slow) for s in LARGER_SHAPES], ids=str
)
@pytest.mark.parametrize("kind", KINDS)
def test_any_cpu_path_and_any_dst_order(kind, shape, rng, cpu_paths):
    if kind.endswith("ref_gemm") and len(shape) > 4:
        shape = (shape[0] * shape[1], *shape[2:])  # It takes one batch dim at most.
    src, weights, options = operands(rng, kind, shape)
    first = emugpu.matmul(src, weights, **options)

    # The oracle follows a sample of the chains to the bit, and float64 watches over them all.
    rows, columns = (np.unique([0, n - 1, *rng.integers(n, size=12)]) for n in first.shape[-2:])
    plan = emugpu.plan(src, weights, **options)
    same_blocks = {"strategy": plan.strategy} if plan.impl == "nocopy" else {}
    sample = oracle.matmul(src[..., rows, :], weights[..., columns], **options, **same_blocks)
    oracle.assert_same_bits(first[..., rows, :][..., columns], sample)
    points = options.get("zero_points", {})
    exact = np.matmul(
        src.astype("f8") - points.get("src", 0), weights.astype("f8") - points.get("weights", 0)
    )
    exact *= options.get("scales", {}).get("src", 1)
    tolerance = 0.1 if first.dtype == F16 else 1e-4
    assert np.abs(first - exact).max() <= tolerance * exact.std() * 2

    quick = 2 * np.prod(shape) < 1e8
    for label in cpu_paths(threads=(1, 2, 5) if quick else [pick(rng, [2, 5])]):
        out = transposed_if(rng.integers(2), np.full_like(first, 99))
        oracle.assert_same_bits(emugpu.matmul(src, weights, out=out, **options), first, label)


@pytest.mark.parametrize("kind", ["f32", "f16", "u8s8", "bf16", "u8s8_ref_matmul"])
@pytest.mark.parametrize("thin", ["M", "N"])
def test_skinny_products(kind, thin, rng, cpu_paths):
    """A thin side of 1 to 20, in all four transposes. The answers are corners of one product."""
    src_type, weights_type, options = KINDS[kind]
    options = options | {
        "device": "h100+onednn-2.3"
    }  # Its k block does not depend on the transposes.
    (m, n), k = (20, 149) if thin == "M" else (149, 20), 523
    src, weights = random(rng, (m, k), src_type), random(rng, (k, n), weights_type)
    whole = oracle.matmul(src, weights, **options)
    for size, flags in itertools.product(range(1, 21), itertools.product([0, 1], repeat=2)):
        m, n = (size, n) if thin == "M" else (m, size)
        pair = transposed_if(flags[0], src[:m]), transposed_if(flags[1], weights[:, :n])
        for label in cpu_paths(threads=[2]):
            out = transposed_if(rng.integers(2), np.full_like(whole[:m, :n], 99))
            emugpu.matmul(*pair, out=out, **options)
            oracle.assert_same_bits(out, whole[:m, :n], f"{size}, {flags}, {label}")


@pytest.mark.parametrize("shape", [(1, 1100, 3100), (1100, 1, 3100), (16, 300, 2100)], ids=str)
@pytest.mark.parametrize("transposed", [False, True])
def test_skinny_products_with_several_k_blocks(shape, transposed, rng, cpu_paths):
    m, n, k = shape
    src, weights = (transposed_if(transposed, random(rng, dims)) for dims in ((m, k), (k, n)))
    post_ops = [emugpu.Sum(0.3), emugpu.Eltwise("relu", 0.1)]
    options = {"out": random(rng, (m, n)), "bias": random(rng, n), "output_scale": 0.7}
    call = Expectation(src, weights, post_ops=post_ops, **options)
    for label in cpu_paths():
        call.verify(label)


@pytest.mark.parametrize("dst_transposed", [False, True])
def test_a_quantised_layer_with_every_attribute(dst_transposed, rng, cpu_paths):
    m, n, k = 173, 290, 530
    shape = (2, m, n)
    call = Expectation(
        random(rng, (2, m, k), U8),
        random(rng, (n, k), S8).T,
        out=transposed_if(dst_transposed, random(rng, shape, BF16)),
        bias=random(rng, n),
        scales={"src": random(rng, (m, 1)) / 99, "weights": random(rng, n) / 99, "dst": 0.3},
        zero_points={"src": random(rng, k, U8), "weights": random(rng, n, S8), "dst": 2},
        dropout=emugpu.Dropout(0.1, 7, np.empty(shape, U8)),
        post_ops=[
            emugpu.Eltwise("gelu_erf"),
            emugpu.Binary("add", random(rng, (n, m), F16).T),
            emugpu.PRelu(random(rng, (2, 1, n))),
            emugpu.Sum(0.5),
        ],
    )
    for label in cpu_paths():
        call.verify(label)
