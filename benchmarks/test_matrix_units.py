"""Products with a matrix unit's bits, beside `numpy.matmul` in f32."""

import ml_dtypes
import numpy as np
import pytest
from workloads import LAYERS, TYPES, beside_numpy, random, square

import emugpu

H100 = "h100"
SQUARES = pytest.mark.parametrize(("size", "layout"), [(1000, "NN"), (1024, "NT"), (1536, "NT")])
UNITS = {
    "H100 f16": ("f16", {"device": H100}),
    "H100 bf16": ("bf16", {"device": H100}),
    "H100 tf32": ("f32", {"device": H100, "fpmath": "tf32"}),
    "H100 fp8": ("f8_e4m3", {"device": H100}),
    "A100 f16": ("f16", {"device": "a100"}),
    "Arc B580 f16": ("f16", {"device": "arc-b580"}),
}


@SQUARES
@pytest.mark.parametrize("unit", UNITS)
def test_square(beside, unit, size, layout):
    type_, options = UNITS[unit]
    beside_numpy(beside, f"{unit} squares", 2, square(size, layout), (type_, type_), **options)


@pytest.mark.parametrize("layer", LAYERS)
def test_layer(beside, layer):
    beside_numpy(beside, "H100 bf16 layers", 2, LAYERS[layer], ("bf16", "bf16"), device=H100)


LLAMA_LAYERS = pytest.mark.parametrize(("k", "n"), [(4096, 4096), (4096, 14336), (14336, 4096)])


@LLAMA_LAYERS
@pytest.mark.parametrize(("type_", "layout"), [("bf16", "NT"), ("bf16", "NN"), ("f16", "NT")])
def test_one_row_by_large_weights(beside, k, n, type_, layout):
    shapes = (1, k), (k, n), layout
    beside_numpy(beside, f"H100 {type_}, M = 1", 2, shapes, (type_, type_), device=H100)


@LLAMA_LAYERS
def test_a_prompt_by_large_weights(beside, k, n):
    shapes = (256, k), (k, n), "NT"
    beside_numpy(beside, "H100 bf16, M = 256", 2, shapes, ("bf16", "bf16"), device=H100)


@pytest.mark.parametrize("gain", [6, 8, 11, 15, 100])
@pytest.mark.parametrize("m", [8, 512])
def test_the_rounding_tests_worst_data(beside, m, gain):
    """Half of k cancels, which leaves more open the larger it is. An f32 result has no test."""
    src, weights = random((m, 1024)), random((1024, 1024), layout="T")
    src[:, :256] *= gain
    src[:, 256:512], weights[256:512] = -src[:, :256], weights[:256]
    src, weights = src.astype(TYPES["bf16"]), weights.astype(TYPES["bf16"])
    beside(
        lambda: emugpu.matmul(src, weights, device=H100),
        lambda: emugpu.matmul(src, weights, device=H100, dtype="f32"),
        "H100 bf16 sums that cancel, beside the micro-kernel, 2 threads",
    )


def half_zeros(rng, values):
    return values * (rng.random(values.shape) < 0.5).astype(values.dtype)


def spread_exponents(rng, values):
    """Anywhere in the type's range, subnormals included."""
    limits = ml_dtypes.finfo(values.dtype)
    exponents = rng.integers(limits.minexp - limits.nmant, limits.maxexp - 3, values.shape)
    return np.ldexp(values.astype(np.float64), exponents).astype(values.dtype)


@pytest.mark.parametrize("change", [half_zeros, spread_exponents])
@pytest.mark.parametrize("unit", [unit for unit in UNITS if unit != "A100 f16"])
def test_awkward_data(beside, unit, change):
    """The peer has the plain data, since subnormals would slow it."""
    (type_, options), rng = UNITS[unit], np.random.default_rng(0)
    plain = [random((1000, 1000)), random((1000, 1000), layout="T")]
    src, weights = (change(rng, x.astype(TYPES[type_])) for x in plain)
    beside(
        lambda: emugpu.matmul(src, weights, **options),
        lambda: np.matmul(*plain),
        f"{change.__name__.replace('_', ' ')}, 2 threads",
    )
