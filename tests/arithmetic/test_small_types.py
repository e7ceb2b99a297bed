"""Every code of every small type, read and written, against ml_dtypes."""

import numpy as np
import oracle
import pytest
from conformance.checks import opencl_is_slow

import emugpu
from emugpu.problem.dtypes import DType

SMALL = [type_ for type_ in DType if type_.bits <= 8 and type_ != DType.E8M0]
ONE = np.ones((1, 1), np.float32)


def every_code(type_):
    return np.arange(2**type_.bits, dtype=np.uint8).view(type_.numpy)


def passed_through(values, **options):
    """With K = 0 the result is the bias, whatever its sign or size."""
    nothing = np.empty((1, 0), np.float32), np.empty((0, values.size), np.float32)
    return emugpu.matmul(*nothing, bias=values, **{"dtype": "f32", "impl": "ref_matmul"} | options)[
        0
    ]


def paths(backend, cpu_paths):
    return cpu_paths(threads=[1]) if backend == "emulator" else [backend]


@opencl_is_slow
@pytest.mark.parametrize("type_", SMALL)
def test_reading(type_, backend, cpu_paths):
    codes = every_code(type_)
    expected = codes.astype(np.float32)
    forms = [codes[None], *([emugpu.pack(codes[None])] if type_.bits == 4 else [])]
    for label in paths(backend, cpu_paths):
        oracle.assert_same_bits(passed_through(codes, backend=backend), expected, label)
        for weights in forms:
            got = emugpu.matmul(ONE, weights, backend=backend)[0]
            oracle.assert_same_bits(got, expected + 0, label)


@opencl_is_slow
def test_reading_e8m0(backend, cpu_paths):
    codes, ones = every_code(DType.E8M0), np.ones((1, 256), np.float32)
    for label in paths(backend, cpu_paths):
        got = emugpu.matmul(ONE, ones, scales={"weights": codes}, backend=backend)[0]
        oracle.assert_same_bits(got, codes.astype(np.float32), label)


@opencl_is_slow
@pytest.mark.parametrize("type_", SMALL)
def test_writing(type_, backend, cpu_paths):
    """Each value, each tie, the floats on either side of those, and values beyond the type."""
    values = every_code(type_).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    values = np.concatenate([[2 * values[0] - values[1]], values, [2 * values[-1] - values[-2]]])
    marks = np.concatenate(
        [values, (values[1:] + values[:-1]) / 2, np.float32([1e30, -1e30, -0.0])]
    )
    around = (np.nextafter(marks, np.float32(limit)) for limit in (-np.inf, np.inf))
    x = np.concatenate([marks, *around, np.float32([np.inf, -np.inf])])
    with np.errstate(all="ignore"):
        if not type_.is_float:
            expected = np.rint(x).clip(type_.limits.min, type_.limits.max).astype(np.int32)
        else:  # oneDNN stores to fp8 through f16.
            expected = x.astype(np.float16) if type_.bits == 8 else x.clip(-6, 6)
        expected = expected.astype(type_.numpy)
    for label in paths(backend, cpu_paths):
        oracle.assert_same_bits(passed_through(x, dtype=type_, backend=backend), expected, label)


def test_writing_every_mx_scale():
    tops = np.ldexp(np.float32(1.5), np.arange(-135, 128))
    scales = np.zeros((1, tops.size), DType.E8M0.numpy)
    dynamic = emugpu.DynamicScale(out=scales, mode="mx")
    passed_through(tops, dtype="f4_e2m1", scales={"dst": dynamic})
    assert scales.view(np.uint8)[0].tolist() == [max(code, 0) for code in range(-10, 253)]


def test_dynamic_scales_stay_in_their_type_and_results_saturate():
    values = np.float32([0, 0, 1e-9, 0, 1e9, -1e9, 3, -6])
    scales = np.zeros((1, 4), DType.F8_E4M3.numpy)
    dynamic = emugpu.DynamicScale(out=scales, mode="fp")
    got = passed_through(values, dtype="f4_e2m1", scales={"dst": dynamic})
    assert scales.astype(np.float32).tolist() == [[1, 2.0**-9, 448, 1]]
    assert got.astype(np.float32).tolist() == [0, 0, 0, 0, 6, -6, 3, -6]


@opencl_is_slow
@pytest.mark.parametrize("type_", [DType.F16, DType.BF16, DType.F8_E4M3, DType.F4_E2M1])
def test_stochastic_rounding_is_unbiased(type_, backend):
    for below, gap in (1, float(type_.limits.eps)), (0, float(type_.limits.smallest_subnormal)):
        if type_ == DType.BF16 and not below:
            continue  # ref_matmul flushes those.
        values = np.full(20000, below + 0.3 * gap, np.float32)
        options = {"dtype": type_, "rounding": emugpu.Stochastic(5)}
        got = passed_through(values, backend=backend, **options)
        ups = (got.astype(np.float64) - below) / gap
        assert set(ups) == {0, 1}
        assert ups.mean() == pytest.approx(0.3, abs=0.015)
        oracle.assert_same_bits(got, passed_through(values, check=True, **options))
