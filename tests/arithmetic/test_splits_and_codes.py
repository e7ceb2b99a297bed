"""Split k and quantised weights, through the public call, against the oracle."""

import numpy as np
import oracle
import pytest
from conformance.checks import opencl_is_slow
from oracle.arithmetic import chain

import emugpu
from emugpu import Strategy
from emugpu.problem.dtypes import DType


def sum_of_chains(src, weights, part_of_term):
    zeros = np.zeros((len(src), weights.shape[1]), np.float32)
    parts = (part_of_term == part for part in np.unique(part_of_term))
    return sum(chain(src[:, terms], weights[terms], zeros) for terms in parts)


@opencl_is_slow
@pytest.mark.parametrize(("parts", "chunk"), [(3, None), (4, 16), (7, 1), (300, None)])
def test_a_split_product(rng, cpu_paths, backend, parts, chunk):
    src, weights = (rng.standard_normal(shape, np.float32) for shape in ((19, 200), (200, 45)))
    expected = sum_of_chains(src, weights, np.arange(200) // (chunk or -(-200 // parts)) % parts)
    options = {"strategy": Strategy(split_k=parts, split_chunk=chunk), "backend": backend}
    for label in cpu_paths():
        oracle.assert_same_bits(emugpu.matmul(src, weights, **options), expected, label)
    checked = emugpu.matmul(src, weights, strategy=options["strategy"], check=True)
    oracle.assert_same_bits(checked, expected)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("scales", ["f16", "f32", "negative", "special"])
@pytest.mark.parametrize("type_", [DType.U4, DType.S4, DType.U8, DType.S8])
def test_one_row_by_codes(rng, cpu_paths, type_, scales, transposed):
    """Wide enough for every instruction set's widest kernel, with lanes and terms left over."""
    k, n, group = 200, 302, 48
    codes, points = (
        rng.integers(type_.limits.min, type_.limits.max + 1, shape).astype(type_.numpy)
        for shape in ((k, n), (5, n))
    )
    sizes = (rng.random((5, n)) + 0.01).astype(np.float32 if scales == "f32" else np.float16)
    sizes[1, ::7] *= {"negative": -1, "special": np.inf}.get(scales, 1)
    src, groups = rng.standard_normal((1, k)).astype(np.float16), np.arange(k) // group
    with np.errstate(invalid="ignore"):
        factors = (codes.astype(np.float32) - points.astype(np.float32)[groups]) * sizes[groups]
        expected = sum_of_chains(src, factors, groups)

    codes = np.asfortranarray(codes) if transposed else codes
    options = {
        "scales": {"weights": emugpu.Grouped(sizes, (group, 1))},
        "zero_points": {"weights": emugpu.Grouped(points, (group, 1))},
        "dtype": "f32",
    }
    for weights in [codes, *([emugpu.pack(codes)] if type_.bits == 4 else [])]:
        for label in cpu_paths(threads=[1]):
            oracle.assert_same_bits(emugpu.matmul(src, weights, **options), expected, label)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("reach", [0, 500, 1500])
def test_codes_round_to_f16_under_every_scale(rng, cpu_paths, reach, transposed):
    """The identity picks out each factor. Zero points lie up to `reach` from zero."""
    k, scales = 32, np.arange(0x7C00, dtype=np.uint16).view(np.float16)[None]
    codes = rng.integers(0, 256, (k, scales.size), np.uint8)
    points = rng.integers(-reach, reach + 1, scales.shape, np.int32)
    identity = np.eye(k, dtype=np.float16)
    with np.errstate(over="ignore", invalid="ignore"):
        factors = ((codes - points) * scales.astype(np.float64)).astype(np.float16)
        expected = -np.einsum("ik,kj", identity.astype(np.float32), factors.astype(np.float32))
    options = {
        "scales": {"weights": emugpu.Grouped(np.tile(scales, (2, 1)), (k // 2, 1))},
        "zero_points": {"weights": points},
        "output_scale": -1,  # oneDNN 3 has none, so emugpu keeps to a fast kernel
        "device": "arc-b580",
        "dtype": "f32",
    }
    weights = np.asfortranarray(codes) if transposed else codes
    for label in cpu_paths(threads=[1]):
        oracle.assert_same_bits(emugpu.matmul(identity, weights, **options), expected, label)
