"""`conv` under cuDNN's plans: their orders on every back end, their evidence, and their limits."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import oracle
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from oracle.reduction import rounded, summed

import emugpu
from emugpu.api.observers import observing
from emugpu.planning.cublas import cudnn_choice
from recorder import fit_convolutions

BF16, TF32 = ml_dtypes.bfloat16, {"fpmath": "tf32"}
SAME = {"padding": 1}
# The kernel; the type and options; the shapes; the layout; and the channel block and row width.
ORDERS = [
    ("implicit_convolve_sgemm", BF16, {}, (1, 3, 9, 9), (32, 3, 3, 3), False, 1, 3),
    ("convolve_common_engine_NHWC", "f4", SAME, (2, 3, 9, 7), (32, 3, 3, 3), True, 3, 3),
    ("sm80_xmma_wo_smem", "f2", {"stride": 2}, (2, 3, 9, 9), (32, 3, 3, 3), True, 3, 3),
    ("cutlass_fprop_k32", BF16, {"stride": 16}, (2, 3, 48, 32), (768, 3, 16, 16), False, 16, 16),
    ("sm90_xmma_k32", "f4", TF32 | SAME, (2, 80, 5, 6), (48, 80, 3, 3), True, 32, 3),
    ("sm80_xmma_k64", "f4", TF32 | SAME, (1, 256, 4, 4), (256, 256, 3, 3), False, 64, 3),
]


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


def planned(*arguments, device="h200", **options):
    plans = []
    with observing(plans.append):
        result = emugpu.conv(*arguments, device=device, **options)
    return result, plans[0]


def expected(image, weights, arithmetic, block, width, stride=1, padding=0, **_):
    def rows(x):  # (rows, channels, height, width), into blocks of channels
        x = np.pad(x, [(0, 0), (0, -x.shape[1] % block), (0, 0), (0, width - x.shape[3])])
        x = x.reshape(len(x), -1, block, *x.shape[2:]).transpose(0, 1, 3, 4, 2)
        return rounded(x.reshape(len(x), -1).astype("f4"), arithmetic.src.rounding)

    padded = np.pad(image, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = sliding_window_view(padded, weights.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    windows = windows.transpose(0, 2, 3, 1, 4, 5)
    src, levels = rows(windows.reshape(-1, *weights.shape[1:])), arithmetic.reduction.levels
    sums = summed(src, rows(weights).T, arithmetic.dot, levels, {}, None)
    return sums.astype(image.dtype).reshape(*windows.shape[:3], -1).transpose(0, 3, 1, 2)


@pytest.mark.parametrize(
    "order", [pytest.param(x, id=x[0], marks=[pytest.mark.slow] * (x[6] != 32)) for x in ORDERS]
)
def test_each_kind_of_order_on_each_back_end(order, backend, rng):
    kernel, type_, options, *shapes, is_last, block, width = order
    image, weights = (rng.standard_normal(shape).astype(type_) for shape in shapes)
    image = channels_last(image) if is_last else image
    got, plan = planned(image, weights, backend=backend, **options)
    assert (plan.impl, plan.why.split()[-1]) == ("cudnn", kernel)
    wanted = expected(image, weights[:32], plan.arithmetic, block, width, **options)
    oracle.assert_same_bits(got[:, :32], wanted)


def test_checked_mode_and_another_result_layout_give_the_same_bits(rng):
    image, weights = (rng.standard_normal(x).astype("f2") for x in ((2, 3, 6, 6), (32, 3, 3, 3)))
    got, plan = planned(channels_last(image), weights)
    assert plan.arithmetic.tap_order is not None
    checked, _ = planned(channels_last(image), weights, check=True, out=np.empty(got.shape, "f2"))
    oracle.assert_same_bits(checked, got)


@pytest.mark.parametrize(("channels", "side"), [(32, 3), (48, 1), (3, 7), (3, 16)])
@pytest.mark.parametrize("is_last", [False, True])
def test_a_kernel_as_large_as_the_image(channels, side, is_last, rng):
    image, weights = (rng.integers(-3, 4, (x, channels, side, side)).astype("f2") for x in (8, 64))
    got, plan = planned(channels_last(image) if is_last else image, weights)
    assert plan.impl == "cudnn"
    assert np.array_equal(got[:, :, 0, 0], np.einsum("icrs,ocrs->io", image, weights, dtype="f4"))


@pytest.mark.opencl
def test_the_weights_may_be_a_pyopencl_array_with_gaps(rng):
    pytest.importorskip("pyopencl")
    from pyopencl import CommandQueue, array, create_some_context

    queue = CommandQueue(create_some_context(interactive=False))
    image, weights = (rng.standard_normal((x, 32, 3, 3)).astype("f2") for x in (1, 65))
    on_device = array.to_device(queue, image), array.to_device(queue, weights)[1::2]
    got = emugpu.conv(*on_device, device="h100").get()
    oracle.assert_same_bits(got, emugpu.conv(image, weights[1::2], device="h100"))


def test_the_padding_of_channels_does_not_read_an_infinity(backend):
    image, weights = np.ones((1, 3, 32, 16), BF16), np.ones((768, 3, 16, 16), BF16)
    image[0, 0, 0, 0] = weights[0, -1, -1, -1] = np.inf
    got, plan = planned(image, weights, stride=16, backend=backend)
    assert plan.arithmetic.tap_order.block == 16
    assert got[0, :2, :, 0].tolist() == [[np.inf, np.inf], [np.inf, 768]]


@pytest.mark.parametrize(("is_last", "result"), [(False, 1 + 2**-10), (True, 1)])
def test_a_tf32_tie_goes_away_from_zero_in_the_older_kernels(is_last, result, backend):
    image, weights = np.zeros((1, 128, 28, 28), "f4"), np.ones((128, 128, 3, 3), "f4")
    image[0, 0, 0, 0] = 1 + 2**-11
    image = channels_last(image) if is_last else image
    assert planned(image, weights, backend=backend, **TF32, **SAME)[0][0, 0, 0, 0] == result


def test_the_bias_is_added_to_the_rounded_result(rng):
    shapes = (1, 3, 8, 8), (32, 3, 4, 4), 32
    image, weights, bias = (rng.standard_normal(shape).astype(BF16) for shape in shapes)
    got = planned(image, weights, bias, 4)[0]
    oracle.assert_same_bits(got, planned(image, weights, None, 4)[0] + bias[:, None, None])


@pytest.mark.parametrize(
    ("image", "options", "impl", "level", "note"),
    [
        ((1, 512, 7, 7), {}, "cudnn", "measured", ""),
        ((1, 512, 7, 7), {"device": "h100"}, "cudnn", "predicted", "an H200 ran"),
        ((1, 512, 7, 7), {"deterministic": True}, "cudnn", "predicted", "deterministic"),
        ((1, 512, 1, 49), {}, "cudnn", "predicted", "was not recorded"),
        ((1, 512, 7, 7), {"padding": 2, "dilation": 2}, "cudnn", "assumed", "of this kind"),
        ((1, 512, 7, 7), {"strategy": emugpu.Strategy(split_k=2)}, "cudnn", "assumed", "split-K"),
        ((1, 512, 7, 7), {"impl": "cublas"}, "cublas", "assumed", "cuDNN"),
        ((1, 512, 7, 7), {"device": "a100"}, "cublas", "assumed", "cuDNN"),
        ((1, 512, 7, 7), {"output_scale": 2.0}, "cublas", "assumed", "cuDNN"),
        ((1, 1024, 3, 3), {"groups": 2}, "cublas", "assumed", "cuDNN"),
        ((0, 512, 7, 7), {}, "cublas", "assumed", "cuDNN"),
    ],
)
def test_only_a_recorded_layer_on_the_recorded_card_is_measured(image, options, impl, level, note):
    _, plan = planned(np.zeros(image, "f2"), np.zeros((512, 512, 3, 3), "f2"), **SAME | options)
    assert (plan.impl, plan.evidence.level) == (impl, level)
    assert note in " ".join(plan.evidence.notes)


def test_a_kernel_whose_order_is_unknown_is_named():
    image, weights = np.zeros((1, 512, 7, 7), "f4"), np.zeros((512, 512, 3, 3), "f4")
    evidence = planned(channels_last(image), weights, **TF32, **SAME)[1].evidence
    assert evidence.level == "assumed"
    assert "sm90_xmma_k32_segment_k" in evidence.notes[0]


def lines_of(name):
    return map(json.loads, (Path(__file__).parents[1] / "data" / name).read_text().splitlines())


def test_the_table_has_the_recorded_launches_and_no_held_out_layer():
    for line in lines_of("h200_convolutions.jsonl"):
        layer = fit_convolutions.layer_of(line["case"])
        assert cudnn_choice.recorded_choice(layer) == fit_convolutions.choice_of(
            layer, line["kernels"]
        )
    for line in lines_of("h200_convolutions_held_out.jsonl"):
        assert cudnn_choice.recorded_choice(fit_convolutions.layer_of(line["case"])) is None


@pytest.mark.slow
def test_the_rule_can_be_made_again():
    rule = fit_convolutions.fitted_rule(list(cudnn_choice.recorded_choices()))
    assert rule == cudnn_choice.RULE.read_text()
