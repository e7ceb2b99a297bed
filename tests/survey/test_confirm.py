"""The orders that a kernel can have, and the search for one on an emulated card."""

import random
from dataclasses import replace

import numpy as np
import pytest
from seeds import seeds

import emugpu
from emugpu.devices.fields import as_record, non_defaults
from emugpu.devices.files import as_device
from emugpu.devices.kernel_order import LONGEST_RUN, KernelOrder
from emugpu.devices.survey_shape import Choice, Shape
from emugpu.tools.survey.confirm import confirmed_order, emulated, shape_arithmetic
from emugpu.tools.survey.kernel_orders import MOST_ORDERS, likely_orders, usual_order
from emugpu.tools.survey.kernels import identify
from emugpu.tools.survey.launches import KernelLaunch
from emugpu.tools.survey.operands import Operands

H200 = as_device("h200")
SLICED = "ampere_s16816gemm_64x64_sliced1x2_ldg8_f2f_stages_64x5"
SAMPLES = [(Shape("f16", "kk", True, 1, 9, k, 40), 3) for k in (400, 1111)]


def card_with(order, parts):
    def product(shape, *operands):
        arithmetic = shape_arithmetic(shape, H200, order, parts)
        return emulated(shape, Operands(*operands), H200, arithmetic)

    return product


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ampere_sgemm_32x32_sliced1x4_tn", "ampere_sgemm_32x32_sliced1x4"),
        ("ampere_fp16_s16816gemm_fp16_64x64_sliced1x2_ldg8_f2f_stages_64x5_tn", SLICED),
        ("void some::new_kernel<float, 3>(float*, int)", "new"),
        (
            "sm86_xmma_gemm_f16f16_f16f32_f32_tn_n_tilesize96x128x32_stage4_tensor16x8x16_kernel",
            "sm86_xmma_96x128x32",
        ),
    ],
)
def test_a_kernel_of_another_card_gets_a_name_and_orders_to_try(name, expected):
    launch = KernelLaunch(name, (4, 2, 3), (128, 1, 1))
    assert identify(SAMPLES[0][0], [launch]) == Choice(expected, 3)
    orders = list(likely_orders(expected, "f16", True))
    assert 100 < len(set(orders)) == len(orders) <= MOST_ORDERS


@pytest.mark.parametrize(
    "change",
    [{}, {"bias": "first"}, {"multiple": 32}, {"run": 16}, {"terms": 8}, {"combine": "in_order"}],
)
def test_a_small_change_of_order_is_found_in_16_bit_results(change):
    order = replace(usual_order(SLICED, "f16"), **change)
    assert confirmed_order(SLICED, SAMPLES, H200, card_with(order, 3)) == order


def test_an_order_that_is_not_among_the_likely_ones_gives_none():
    samples = [(Shape("f32", "kk", False, 1, 9, 300, 40), 1)]
    assert confirmed_order("magma_sgemmEx", samples, H200, card_with(KernelOrder(), 1))
    card = card_with(KernelOrder(threads=5), 1)
    assert confirmed_order("magma_sgemmEx", samples, H200, card) is None


@pytest.mark.parametrize("place", [(1, 0, 0), (0, -1, 0), (0, 0, -1)])
def test_an_output_with_another_order_than_the_corners_gives_none(place):
    samples, card = [(Shape("bf16", "--", False, 2, 30, 70, 50), 1)], card_with(KernelOrder(), 1)

    def changed(*arguments):
        result = card(*arguments)
        result[place] += 1
        return result

    assert confirmed_order("nvjet", samples, H200, card) == KernelOrder()
    assert confirmed_order("nvjet", samples, H200, changed) is None


@pytest.mark.parametrize(
    ("kernel", "k", "parts"),
    [
        ("cutlass_80_wmma_tensorop_s161616gemm_32x32_64x1", 208, 1),
        ("cutlass_80_wmma_tensorop_s161616gemm_32x32_64x1", 61, 1),
        ("cutlass_80_tensorop_s16816gemm_64x64_32x6 + splitKreduce", 4096, 4),
        ("sm90_xmma_64x64x64", 1001, 1),
    ],
)
def test_orders_that_sum_alike_give_one_arithmetic(kernel, k, parts):
    shape = Shape("f16", "kk", False, 1, 8, k, 8)
    plain = shape_arithmetic(shape, H200, KernelOrder(), parts)
    assert shape_arithmetic(shape, H200, usual_order(kernel, "f16"), parts) == plain


@pytest.mark.parametrize("seed", seeds(20, 200))
def test_any_order_that_a_file_can_hold_adds_each_product_once(seed):
    rng = random.Random(seed)
    values = {
        "split": ("contiguous", "interleaved", "short_last", "long_last"),
        "multiple": (None, 1, 7, LONGEST_RUN),
        "aligns_lines": (False, True),
        "partial_sums": ("f32", "dst"),
        "combine": ("in_order", "serial", "buffers", "warp"),
        "threads": (1, 3, 24, 1023, 1024),
        "run": (1, 5, LONGEST_RUN),
        "shortens_runs": (False, True),
        "tree": (False, True),
        "accumulators": (1, 8),
        "restart": (None, 8, LONGEST_RUN),
        "terms": (None, 1, 4, 8, 16),
        "first_tile": (1, 24, 1024),
        "tf32": ("rounded", "truncated"),
        "bias": ("last", "after_rounding", "first", "start"),
    }
    order = as_record({name: rng.choice(x) for name, x in values.items()}, "order", KernelOrder)
    assert as_record(non_defaults(order), "order", KernelOrder) == order
    type_, k = rng.choice(("f16", "f32", "tf32")), rng.choice((1, 9, 64, 333))
    shape, dtype = Shape(type_, "kk", True, 1, 2, k, 3), "f2" if type_ == "f16" else "f4"
    draw = np.random.default_rng(seed).integers
    src, weights, bias = (draw(1, 3, size).astype(dtype) for size in ((2, k), (k, 3), 3))
    found = card_with(order, rng.choice((1, 2, 5, 33, 500)))(shape, src, weights, bias)
    np.testing.assert_array_equal(found, src @ weights + bias)


@pytest.mark.parametrize("fields", [{"threads": 0}, {"threads": 2**20}, {"restart": 1}, {"run": 0}])
def test_an_order_beyond_the_limits_is_refused(fields):
    with pytest.raises(emugpu.InvalidProblem, match=f"order.{next(iter(fields))}"):
        as_record(fields, "order", KernelOrder)


def test_a_name_beyond_the_limits_is_refused():
    with pytest.raises(emugpu.InvalidProblem, match="threads"):
        usual_order("gemvx 0x4", "f32")
