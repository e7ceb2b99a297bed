"""Products with a matrix unit's bits, beside `numpy.matmul` in f32."""

import ml_dtypes
import numpy as np
import pytest
from workloads import LAYERS, TYPES, beside_numpy, random, square

import emugpu

H100 = "h100"
SQUARES = pytest.mark.parametrize(("size", "layout"), [(1000, "NN"), (1536, "NT")])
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
