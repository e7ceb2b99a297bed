"""`emugpu.mma` against what real GPUs returned."""

import os
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import oracle
import pytest

import emugpu

FACTORS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f8_e4m3": ml_dtypes.float8_e4m3fn,
    "f8_e5m2": ml_dtypes.float8_e5m2,
}
SUMS = {"f32": np.float32, "f16": np.float16}


@cache
def recorded():
    with np.load(Path(__file__).parents[1] / "data" / "h100_instructions.npz") as file:
        return dict(file)


def samples(form):
    """For each kind of data: a, b, c and what the H100 made of them."""
    _, factors, sums = form.split(".")
    for key in recorded():
        if key.startswith(form) and key.endswith(".d"):
            a, w = (recorded()[key[:-1] + x].view(FACTORS[factors]) for x in "aw")
            c, d = (recorded()[key[:-1] + x].view(SUMS[sums]) for x in "cd")
            yield key, (a, w.mT, c), d


FORMS = sorted({key.rsplit(".", 2)[0] for key in recorded()})


def test_no_sample_is_missing():
    assert sum(len(list(samples(form))) for form in FORMS) * 4 == len(recorded()) > 200


@pytest.mark.parametrize("form", FORMS)
def test_an_h100s_instructions_on_every_instruction_set(form, cpu_paths):
    for label in cpu_paths(threads=[2]):
        for key, operands, expected in samples(form):
            got = emugpu.mma(*operands, device="h100")
            oracle.assert_same_bits(got, expected, f"{key}, {label}")


@pytest.mark.opencl
@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_an_h100s_instructions_through_opencl(form):
    for key, operands, expected in samples(form):
        got = emugpu.mma(*operands, device="h100", backend="opencl")
        oracle.assert_same_bits(got, expected, key)


@pytest.mark.parametrize(
    ("m", "n", "k", "published"),
    [
        (8, 16, 16, "3.86e-08"),
        (8, 16, 64, "5.63e-08"),
        (16, 32, 64, "6.53e-08"),
        (64, 64, 256, "7.28e-07"),
        (128, 256, 512, "1.79e-06"),
        (256, 512, 512, "2.36e-06"),
    ],
)
def test_the_errors_published_for_an_arc_140v(m, n, k, published, cpu_paths):
    """From dlss-nr-on-intel's seeded test, whose driver flushed subnormal factors."""
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n)))
    exact = a.astype(np.float64) @ b.astype(np.float64)
    flushed = [np.where(np.abs(x) < 2.0**-14, np.float16(0), x) for x in (a, b)]
    for label in cpu_paths(threads=[2]):
        error = np.abs(emugpu.mma(*flushed, device="arc-140v") - exact).max()
        assert f"{error / np.abs(exact).max():.2e}" == published, label


def test_shapes_are_numpys(rng):
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((3, 5, 40), (40, 7)))
    c = rng.standard_normal(7, np.float32)
    whole = emugpu.mma(a, b, c, device="a100")
    assert (whole.shape, whole.dtype) == ((3, 5, 7), np.float32)
    oracle.assert_same_bits(emugpu.mma(a[1, 2], b, c, device="a100"), whole[1, 2])
    halves = emugpu.mma(a[..., :16], b[:16], c, device="a100")
    oracle.assert_same_bits(emugpu.mma(a[..., 16:], b[16:], halves, device="a100"), whole)


@pytest.mark.parametrize(
    ("device", "dtype", "remedy"),
    [
        ("v100", ml_dtypes.bfloat16, "a100"),
        ("uhd-630", np.float16, "v100"),
        ("a100", "i1", "matmul"),
    ],
)
def test_a_type_that_the_unit_lacks(device, dtype, remedy):
    ones = np.ones((2, 2), dtype)
    with pytest.raises(emugpu.Unsupported, match=f"{device} has no .*{remedy}"):
        emugpu.mma(ones, ones, device=device)


def test_sums_of_another_type():
    ones = np.ones((2, 2), ml_dtypes.bfloat16)
    with pytest.raises(emugpu.InvalidProblem, match="c is bf16"):
        emugpu.mma(ones, ones, ones, device="a100")


SILICON = os.environ.get("EMUGPU_TEST_SILICON")


def published_sets():
    """Each NVIDIA set's name, device, and the arguments and result of `mma`, a row to an entry."""
    types = FACTORS | SUMS | {"f4_e2m1": ml_dtypes.float4_e2m1fn}
    with np.load(Path(SILICON) / "vectors.npz") as file:
        for name in (key[:-2] for key in file if key.endswith(".d")):
            device, left, right, sums, tag = name.split(".")
            if device not in ("v100", "a100", "rtx-4090", "b200"):
                continue
            a, b = file[f"{name}.a"].view(types[left]), file[f"{name}.b"].view(types[right])
            c, d = (file[f"{name}.{x}"].view(types[sums])[:, None, None] for x in "cd")
            options = {"device": device}
            if f"{name}.sa" in file:
                type_ = FACTORS["f8_e4m3"] if "nvfp4" in tag else ml_dtypes.float8_e8m0fnu
                src, weights = (file[f"{name}.s{x}"].view(type_) for x in "ab")
                options["scales"] = {"src": src[:, None, :], "weights": weights[:, :, None]}
            if "mxf8f6f4" in tag:  # two fp4 factors would take the fp4 instruction
                a = a.astype(FACTORS["f8_e4m3"])
            yield name, (a[:, None, :], b[:, :, None], c), options, d


@pytest.mark.needs_outside_data
@pytest.mark.skipif(not SILICON, reason="EMUGPU_TEST_SILICON names no folder with vectors.npz")
def test_what_others_measured_on_nvidias_gpus(cpu_paths):
    sets = list(published_sets())
    assert len(sets) >= 37
    for label in cpu_paths(threads=[2]):
        for name, operands, options, expected in sets:
            oracle.assert_same_bits(emugpu.mma(*operands, **options), expected, f"{name}, {label}")
