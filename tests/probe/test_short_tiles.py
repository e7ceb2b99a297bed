"""The probe on CUTLASS's orders: a short first k tile, and a bias among split-K partitions."""

import json
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_same_bits
from oracle.units import unit_chain

import emugpu
from emugpu.devices.files import device_json
from emugpu.devices.units import UNITS

slow = pytest.mark.slow
TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32}


def kernel(factors, terms, tile, chunk=2**20, bias_at="last", stored_as=np.float32):
    """A split-K kernel on Hopper's matrix unit, written without the emulator."""
    adder = replace(UNITS["hopper"][factors, "f32"], terms=terms)

    def accumulated(a, b):
        total, short = 0, len(b) % tile
        for part in filter(len, (range(short), range(short, len(b)))):
            total = unit_chain(a[:, part], b[part], total, adder, (factors, factors))
        return total

    def function(a, b, bias=None):
        type_, a, b = a.dtype, a.astype("f4"), b.astype("f4")
        bias = np.float32(0) if bias is None else bias.astype("f4")
        starts = range(0, len(b), chunk)
        sums = [accumulated(a[:, i : i + chunk], b[i : i + chunk]) for i in starts]
        if bias_at == "in_first_partition":
            sums[0] += bias
        sums = [each.astype(stored_as).astype("f4") for each in sums]
        sums.insert({"after_first_partition": 1}.get(bias_at, len(sums)), bias)
        return sum(sums[: -1 if bias_at == "in_first_partition" else None]).astype(type_)

    return function


def assert_found(function, k, factors, rng, tmp_path, bias=False):
    found = emugpu.probe(function, 2, k, 128, TYPES[factors], bias=bias)
    assert found.explained, found.reason
    (tmp_path / "card.json").write_text(json.dumps(device_json(found.device)))
    shapes = [(2, k), (k, 128), *[(128,)] * bias]
    a, b, *rest = (rng.standard_normal(shape).astype(TYPES[factors]) for shape in shapes)
    got = emugpu.matmul(a, b, bias=rest[0] if bias else None, device=tmp_path / "card.json")
    assert_same_bits(got, function(a, b, *rest))
    return found.order


@pytest.mark.parametrize(
    ("factors", "terms", "tile", "k"),
    [
        ("bf16", 16, 32, 77),
        ("f16", 8, 32, 131),
        pytest.param("f16", 16, 64, 65, marks=slow),
        pytest.param("bf16", 16, 64, 81, marks=slow),
        pytest.param("bf16", 16, 128, 250, marks=slow),
        pytest.param("tf32", 8, 16, 110, marks=slow),
    ],
)
def test_a_short_first_tile(factors, terms, tile, k, rng, tmp_path):
    order = assert_found(kernel(factors, terms, tile), k, factors, rng, tmp_path)
    assert (order.adder.terms, k % order.first_tile, order.cuts) == (terms, k % tile, ())


@pytest.mark.parametrize(
    ("tile", "chunk", "k"),
    [
        (32, 104, 301),
        pytest.param(64, 128, 349, marks=slow),
        pytest.param(64, 168, 500, marks=slow),
    ],
)
def test_a_short_first_tile_in_each_partition(tile, chunk, k, rng, tmp_path):
    function = kernel("bf16", 16, tile, chunk, stored_as=ml_dtypes.bfloat16)
    (cut,) = assert_found(function, k, "bf16", rng, tmp_path).cuts
    assert (cut.chunk, cut.stored_as) == (chunk, "bf16")


@pytest.mark.parametrize(
    ("bias_at", "factors", "stored_as"),
    [("in_first_partition", "f16", np.float16), ("after_first_partition", "tf32", np.float32)],
)
def test_a_bias_among_the_partitions(bias_at, factors, stored_as, rng, tmp_path):
    function = kernel(factors, 16 if factors == "f16" else 8, 1, 64, bias_at, stored_as)
    order = assert_found(function, 192, factors, rng, tmp_path, bias=True)
    assert order.bias in (bias_at, "in_first_partition")  # the same, if the sums stay in f32
