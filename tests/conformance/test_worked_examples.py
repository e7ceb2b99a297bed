"""Results that can be worked out on paper, and that tell one arithmetic from another."""

import numpy as np
import pytest
from conformance.arrays import F16, F32, S8, S32, U8
from conformance.checks import IMPLEMENTATIONS, agrees, opencl_is_slow
from oracle import BF16, assert_same_bits

import emugpu
from emugpu import Binary, Eltwise, Sum


def dot(src, weights, types, **options):
    """One row times one column, checked against the oracle as well."""
    src_type, weights_type = types if isinstance(types, tuple) else (types, types)
    row, column = np.array([src], src_type), np.array(weights, weights_type).reshape(-1, 1)
    return agrees(row, column, **options)[0, 0]


@pytest.mark.parametrize(("dst_zero_point", "expected"), [(2, 6), (1, 4)])
def test_ref_gemm_adds_the_bias_before_the_scale(dst_zero_point, expected, backend):
    options = {
        "zero_points": {"src": 1, "weights": -1, "dst": dst_zero_point},
        "bias": np.ones(1, F32),
        "output_scale": 0.5,
        "dtype": S8,
    }
    assert dot([3, 5], [2, -1], (U8, S8), impl="ref_gemm", backend=backend, **options) == expected


@pytest.mark.parametrize(
    ("impl", "expected"), [("nocopy", 2048), ("ref_gemm", 2048), ("ref_matmul", 2050)]
)
@opencl_is_slow
def test_only_ref_matmul_sums_f16_in_f32(impl, expected, backend):
    assert dot([2048, 1, 1], [1, 1, 1], F16, impl=impl, backend=backend) == expected


@opencl_is_slow
def test_s32_loses_bits_on_any_trip_through_f32(backend):
    operands = [255] * 258 + [255, 2], [255] * 258 + [3, 1], U8
    assert dot(*operands, impl="ref_gemm", backend=backend) == 2**24 + 1
    assert dot(*operands, impl="ref_gemm", bias=np.zeros(1, S32), backend=backend) == 2**24
    assert dot(*operands, impl="nocopy", backend=backend) == 2**24
    assert dot([255] * 259, [255] * 259, U8, backend=backend) == 16841476


@pytest.mark.parametrize("impl", ["nocopy", "ref_gemm"])
def test_the_integer_sum_wraps(impl, cpu_paths):
    k = 2**16
    for _ in cpu_paths(threads=[1]):
        assert dot([255] * k, [255] * k, U8, impl=impl) == 255 * 255 * k - 2**32


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
@pytest.mark.parametrize("impl", ["nocopy", "ref_gemm"])
def test_multiply_add_rounds_once(dtype, impl, cpu_paths):
    u = float(np.finfo(dtype).eps)
    for _ in cpu_paths(threads=[1]):
        assert dot([1 + u, 1 + u], [1, (1 - u) * u / 2], dtype, impl=impl) == 1 + u


def test_f16_sums_drift():
    assert dot([1] * 2048, [0.1] * 2048, F16) == 236.125


def test_the_output_scale_multiplies_the_bias_and_v3_scales_do_not():
    bias = np.array([10], F32)
    for impl in IMPLEMENTATIONS:
        assert dot([2], [3], F32, bias=bias, output_scale=0.5, impl=impl) == 8
    assert dot([2], [3], F32, bias=bias, scales={"weights": 0.5}) == 13


def test_nocopy_rounds_f16_scalars_unless_there_is_an_eltwise():
    assert dot([0.25], [1], F16, output_scale=65520) == np.inf
    assert dot([0.25], [1], F16, output_scale=65520, post_ops=[Eltwise("abs")]) == 16384
    stale = np.full((1, 1), np.nan, F16)
    assert dot([2], [3], F16, out=stale, post_ops=[Sum(2.0**-25)]) == 6
    assert np.isnan(dot([2], [3], F16, out=stale, post_ops=[Sum(2.0**-25), Eltwise("abs")]))


def test_nocopy_has_no_short_cut_for_special_scalars():
    assert np.isnan(dot([np.inf], [1], F32, output_scale=0))
    assert not np.signbit(dot([-0.0], [1], F32))
    assert np.signbit(dot([-0.0], [1], F32, output_scale=-1))


def test_nocopy_adds_the_c_offset_last_and_wraps():
    top = {"dst": 2**31 - 1}
    assert dot([1], [1], S8, zero_points=top) == -(2**31)
    assert dot([1], [1], S8, zero_points=top, impl="ref_gemm") == 2**31 - 1


@pytest.mark.parametrize("dtype", [S8, U8, S32], ids=str)
@opencl_is_slow
def test_integer_stores_round_to_even_and_saturate(dtype, backend):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [0.5, 1.5, 2.5, -0.5, np.nan, np.inf, 2.0**31, 1e30, high + 0.5, -np.inf, -1e30]
    got = agrees(np.ones((1, 1), F32), np.array([values], F32), dtype=dtype, backend=backend)
    assert got.tolist() == [[0, 2, 2, 0, 0, high, high, high, high, low, low]]


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_every_16_bit_value_and_every_tie_between_two(dtype, cpu_paths):
    one = np.ones((1, 1), F32)
    every = np.arange(2**16, dtype=np.uint16).view(dtype)[None]
    with np.errstate(all="ignore"):
        wide = every.astype(np.float64)
        ties = np.append((wide[:, 1:] + wide[:, :-1]) / 2, [65520, -65520]).astype(F32)
        near = np.stack([ties, np.nextafter(ties, F32.type(0)), np.nextafter(ties, 2 * ties)])
    for _ in cpu_paths(threads=[1]):
        agrees(one, every, dtype=F32)
        agrees(one, near.reshape(1, -1), dtype=dtype)


@opencl_is_slow
def test_a_nan_with_every_bit_set_stays_nan_in_bf16(backend):
    nan = np.array([0x7FFFFFFF], np.uint32).view(F32)
    for impl in ("ref_gemm", "ref_matmul"):
        assert np.isnan(dot([1], [1], BF16, bias=nan, impl=impl, backend=backend))


@opencl_is_slow
def test_only_ref_matmul_flushes_bf16_subnormals(backend):
    operands = [-(2.0**-100)], [2.0**-30], BF16
    assert float(dot(*operands, impl="ref_gemm", backend=backend)) == -(2.0**-130)
    assert_same_bits(dot(*operands, impl="ref_matmul", backend=backend), np.array(-0.0, BF16))


def test_comparisons_give_one_for_true():
    results = {"ge": 1, "gt": 0, "le": 1, "lt": 0, "eq": 1, "ne": 0}
    for alg, expected in results.items():
        assert dot([2], [3], F32, post_ops=[Binary(alg, 6)]) == expected


def test_every_sum_reads_the_same_old_dst():
    post_ops = [Sum(2, zero_point=1), emugpu.PRelu(0.5), Sum(-1)]
    old = np.full((1, 1), 5, S8)
    assert dot([-4], [4], S8, out=old, post_ops=post_ops) == (-16 + 2 * (5 - 1)) / 2 - 5
