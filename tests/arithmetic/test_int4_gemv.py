"""One row by 4-bit weights on a matrix unit. The portable kernels follow the unit's definition, and
give the expected bits."""

import numpy as np
import oracle
import pytest
from ml_dtypes import bfloat16, int4, uint4
from seeds import seeds

import emugpu

UNITS = pytest.mark.parametrize("device", ["arc-b580", "h100"])
TYPES = pytest.mark.parametrize("type_", [np.float16, bfloat16])


def check(cpu_paths, src, codes, scales, zero_points, transposed, device):
    """Returns the plan's kind of dot product, since a library may choose no matrix unit."""
    group = (len(codes) // len(scales), 1)
    weights = emugpu.pack(codes.T.copy()).T if transposed else emugpu.pack(codes)
    options = {"scales": {"weights": emugpu.Grouped(scales, group)}, "dtype": "f32"}
    if zero_points is not None:
        options["zero_points"] = {"weights": emugpu.Grouped(zero_points, group)}
    results = {
        label: emugpu.matmul(src, weights, device=device, **options) for label in cpu_paths((2,))
    }
    for label, result in results.items():
        oracle.assert_same_bits(result, results["portable, 2 threads"], label)
    return emugpu.plan(src, weights, device=device, **options).arithmetic.dot.kind


@UNITS
@TYPES
@pytest.mark.parametrize("transposed", [False, True])
def test_every_scale_and_difference(rng, cpu_paths, device, type_, transposed):
    scales = (1 + np.arange(2048).reshape(2, 1024) % 1024 / 1024).astype(np.float16)
    zero_points = np.repeat([[-1], [16]], 1024, 1).astype(np.int8)
    codes = ((np.arange(256)[:, None] + np.arange(1024)) % 16).astype(uint4)
    src = rng.standard_normal((1, 256)).astype(type_)
    assert check(cpu_paths, src, codes, scales, zero_points, transposed, device) == "matrix"


@UNITS
@TYPES
@pytest.mark.parametrize("small", [0, 2**-5, 2**-9, 2**-14])
def test_the_largest_sums(rng, cpu_paths, device, type_, small):
    """Each instruction repeats one weight, so that nothing cancels, not even its rounding error."""
    codes = rng.integers(9, 16, (16, 512)).repeat(16, 0).astype(uint4)
    src = 2 - rng.integers(1, 4, (1, 256)) * float(np.spacing(type_(1)))
    src[0, 5::16] *= small or 1
    src[0, 16::32] *= -1
    scales = rng.uniform(1, 2, (8, 512)).astype(np.float16)
    assert check(cpu_paths, src.astype(type_), codes, scales, None, True, device) == "matrix"


@UNITS
@TYPES
@pytest.mark.parametrize("depth", [4, 5, 7, 8, 9, 12, 20])
def test_what_is_left_when_the_largest_products_cancel(rng, cpu_paths, device, type_, depth):
    """The other terms lie `depth` binades lower, and the result shows every bit kept of them."""
    codes = rng.integers(0, 16, (256, 512)).astype(uint4)
    src = rng.uniform(1, 2, (1, 256)) * rng.choice([-1, 1], 256) * 2.0**-depth
    src[0, 3::16], src[0, 9::16], codes[9::16] = 1.5, -1.5, codes[3::16]
    src[0, :64] = src[0, 96:] = 0
    scales = rng.uniform(1, 2, (2, 512)).astype(np.float16)
    kind = check(cpu_paths, src.astype(type_), codes, scales, None, depth % 2, device)
    assert kind == "matrix"


def row(rng, k, type_):
    """Values of several binades, perhaps with zeros, outliers, an infinity or a NaN."""
    values = rng.standard_normal((1, k)) * 2.0 ** rng.integers(rng.choice([1, 3, 8, 24]), size=k)
    values *= 2.0 ** rng.choice([-34, -24, -12, -12] + [-60, -44, 10] * (type_ == bfloat16))
    values[:, rng.random(k) < rng.choice([0, 0.3, 0.95])] = 0
    values[0, rng.integers(k, size=4)] *= rng.choice([1, 100, 10000, -0.0])
    values[0, rng.integers(k)] = rng.choice([0] * 18 + [np.inf, np.nan])
    with np.errstate(over="ignore"):
        return values.astype(type_)


@UNITS
@pytest.mark.parametrize("seed", seeds(30, 150))
def test_awkward_values(seed, cpu_paths, device):
    rng = np.random.default_rng(seed)
    type_, is_signed = rng.choice([np.float16, bfloat16]), rng.random() < 0.3
    group, n = int(rng.choice([32, 64, 128, 256])), int(rng.choice([64, 96, 150, 272]))
    shape = (int(rng.integers(2, 6)), n)

    zero_points = np.zeros(shape, int) if is_signed else rng.integers(0, 16, shape)
    codes = rng.integers(0, 16, (shape[0] * group, n)) - 8 * is_signed
    is_pruned = rng.random(codes.shape) < rng.choice([0, 0.5, 0.97])
    codes = np.where(is_pruned, zero_points.repeat(group, 0), codes)
    zero_points[0, rng.integers(n)] = rng.choice([0, 16, 17, -2, 100])

    scales = rng.uniform(1, 2, shape) * rng.choice([-1, 0, 1, 1], shape)
    scales *= 2.0 ** rng.integers(*[(-8, -6), (-14, 11), (-14, -13)][rng.integers(3)], shape)
    scales[-1, rng.integers(n)] = rng.choice([1, 1, 2**-15, 2**-35, 6000, np.inf, np.nan])
    check(
        cpu_paths,
        row(rng, len(codes), type_),
        codes.astype(int4 if is_signed else uint4),
        scales.astype(rng.choice([np.float16, type_, type_, np.float32])),
        None if is_signed else zero_points.astype(np.int8),
        rng.random() < 0.5,
        device,
    )
