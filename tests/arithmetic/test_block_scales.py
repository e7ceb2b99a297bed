"""MXFP8, MXFP4 and NVFP4 on a B200, whose scales enter the matrix unit."""

import ml_dtypes
import numpy as np
import oracle
import pytest
from oracle.block_scaled import block_scaled_arithmetic

import emugpu

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
FP4, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu
FORMS = {
    "mxfp8": (E4M3, E4M3, E8M0, 32),
    "e5m2 by e4m3": (E5M2, E4M3, E8M0, 64),
    "e4m3 by e5m2": (E4M3, E5M2, E8M0, 32),
    "fp8 by fp4": (E4M3, FP4, E8M0, 32),
    "mxfp4": (FP4, FP4, E8M0, 32),
    "nvfp4": (FP4, FP4, E4M3, 16),
}
KINDS = ("usual", "sparse", "tiny", "any bits")


def drawn(rng, form, kind, m, k, n):
    """The factors, `matmul`'s scales, a start, and the expected chain from that start."""
    *types, scale_type, group = FORMS[form]

    def factor(type_, shape):
        codes = rng.integers(0, 16 if type_ is FP4 else 256, shape, np.uint8).view(type_)
        is_kept = np.isfinite(codes) | (kind == "any bits") & (rng.random(shape) < 0.1)
        is_kept &= rng.random(shape) < (0.1 if kind == "sparse" else 1)
        return np.where(is_kept, codes, type_(0))

    def scale(shape):
        middle = {"tiny": 58 if scale_type is E8M0 else 6}.get(kind, 100)
        low, high = (0, 256) if kind == "any bits" else (middle - 6, middle + 20)
        return rng.integers(low, high, shape, np.uint8).view(scale_type)

    a, b = factor(types[0], (m, k)), factor(types[1], (k, n))
    of_a, of_b = scale((m, -(-k // group))), scale((-(-k // group), n))
    scales = {"src": emugpu.Grouped(of_a, (1, group)), "weights": emugpu.Grouped(of_b, (group, 1))}
    spread = of_a.repeat(group, 1)[:, :k], of_b.repeat(group, 0)[:k]
    start = np.ldexp(rng.standard_normal((m, n), np.float32), rng.integers(-149, 30, (m, n)))
    return a, b, scales, start, lambda c: block_scaled_arithmetic(a, b, *spread, c)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMS)
def test_every_instruction_set_has_the_models_bits(form, kind, rng, cpu_paths):
    for sizes in ((7, 200, 83), (70, 64, 3), (1, 1100, 20)):
        a, b, scales, start, chain = drawn(rng, form, kind, *sizes)
        from_start, from_zero = chain(start), chain(0)
        for label in cpu_paths(threads=[2]):
            got = emugpu.mma(a, b, start, device="b200", scales=scales)
            oracle.assert_same_bits(got, from_start, label)
            got = emugpu.matmul(a, b, device="b200", scales=scales)
            oracle.assert_same_bits(got, from_zero, label)


@pytest.mark.parametrize("form", FORMS)
def test_checked_mode(form, rng):
    a, b, scales, _, chain = drawn(rng, form, "usual", 5, 150, 9)
    oracle.assert_same_bits(emugpu.matmul(a, b, device="b200", scales=scales, check=True), chain(0))


@pytest.mark.opencl
@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_opencl(form, rng):
    for kind in KINDS:
        a, b, scales, start, chain = drawn(rng, form, kind, 7, 200, 19)
        got = emugpu.mma(a, b, start, device="b200", scales=scales, backend="opencl")
        oracle.assert_same_bits(got, chain(start), kind)


def test_a_split_keeps_whole_instructions(rng):
    a, b, scales, _, _ = drawn(rng, "nvfp4", "usual", 4, 208, 8)
    options = {"device": "b200", "scales": scales}
    first, second = a.copy(), a.copy()
    first[:, 128:], second[:, :128] = 0, 0
    expected = emugpu.matmul(first, b, **options) + emugpu.matmul(second, b, **options)
    got = emugpu.matmul(a, b, strategy=emugpu.Strategy(split_k=2), **options)
    oracle.assert_same_bits(got, expected)


@pytest.mark.parametrize("scheme", ["mxfp8", "mxfp4"])
def test_quantized_factors_take_the_instruction(scheme, rng):
    x = emugpu.quantize(rng.standard_normal((8, 256), np.float32), scheme, axis=-1)
    plan = emugpu.plan(x, x.T, device="b200")
    assert (plan.evidence.level, "with e8m0 block scales" in str(plan)) == ("published", True)
    oracle.assert_same_bits(emugpu.matmul(x, x.T, device="b200"), emugpu.mma(x, x.T, device="b200"))


@pytest.mark.parametrize(("device", "scale"), [("h100", E8M0(2)), ("b200", np.float32(3))])
def test_scales_that_no_instruction_takes(device, scale):
    a, scales = np.ones((2, 64), E4M3), np.full((2, 2), scale)
    with pytest.raises(emugpu.Unsupported, match="no matrix instruction for these scales"):
        emugpu.mma(a, a.T, device=device, scales={"src": scales, "weights": scales})
