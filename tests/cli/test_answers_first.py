"""`explain`, `predict` and `run` open with the answer, and keep the internals for --verbose."""

import re

import numpy as np
import pytest

import emugpu
from emugpu.quantities import duration, rounded
from emugpu.reports.table import milliseconds

FP8 = "256x4096:4096x256 --dt f8_e4m3:f8_e4m3:bf16 --wtag ba --device h100"


@pytest.mark.parametrize(
    ("arguments", "kernel", "certainty"),
    [
        (
            "512x768:768x3072",
            "oneDNN 2.3 runs its nocopy kernel: f32 accumulator, no split-K.",
            "modelled",
        ),
        ("512x3000:3000x500 --dt f16", "f16 accumulator, no split-K, k in blocks of", "modelled"),
        ("237x11648:11648x576 --dt f16 --device h100", "split-K into 4 partitions", "predicted"),
        ("64x256:256x64 --dt f16 --device h100", "cuBLAS runs nvjet on tensor", "measured"),
        (FP8, "13 fraction bits (promoted to full precision every 128 products)", "measured"),
        ("64x64:64x64 --dt bf16 --device a100", "no split-K", "published"),
        ("1x4096:4096x4096 --wtag ba --device h100", "cuBLAS runs gemv2T 128x16x4", "measured"),
        ("mb1ic64ih56oc64kh3ph1 --device h200", "cuDNN runs sm80_xmma_ffma: f32", "measured"),
        ("mb1ic60ih56oc64kh3ph1 --device h100", "a GEMM kernel: f32 accumulator", "assumed"),
        ("1x2048:2048x40 --dt f16 --device arc-b580", "stream-K", "vary from run to run"),
        ("1x512:512x40 --dt f16:f16:f32 --attr-post-ops sum --device arc-b580", "into 16", "vary"),
        ("8x8:8x8 --dt bf16", "no fast kernel for this, so the slow reference kernel", "modelled"),
        ("8x800:800x8 --strategy split_k=3", "with the given strategy", "modelled"),
    ],
)
def test_explain_opens_with_the_kernel_and_how_sure_it_is(cli, arguments, kernel, certainty):
    first, second, gap = cli(f"explain {arguments}").splitlines()[:3]
    assert kernel in first
    assert certainty in second
    assert not gap


def test_predict_opens_with_the_time_the_rate_and_the_limit(cli):
    square = emugpu.TensorDesc((4096, 4096), "bf16")
    time = duration(emugpu.plan(square, square, device="h100").predict().seconds)
    figures = rf"{time} \(\+-\d+%\), [\d.]+ TFLOP/s, \d+% of peak, limited by arithmetic\.\n"
    command = "predict 4096x4096:4096x4096 --dt bf16"
    assert re.match(f"Predicted time on h100: {figures}", cli(f"{command} --device h100"))
    assert re.match(f"The fastest is h100: {figures}", cli(f"{command} --device dg1 --device h100"))
    sweep = cli("predict Nx64:64xN --sweep N=100:300:100")
    assert sweep.startswith("The highest rate is that of 300x64:64x300")


def test_run_opens_with_what_it_computed_and_how_that_went(cli):
    first, second = cli("run 8x64:64x8 --dt f16 --device h100 -o c.npy").splitlines()[:2]
    assert first == "Computed 8x64:64x8 f16:f16:f16 with h100's arithmetic, and saved it to c.npy."
    assert re.match(r"The relative error against float64 is 0\.000\d+\. It took", second)
    np.save("a.npy", np.full((1, 1), 300, np.float16))
    assert "OVERFLOWED" in cli("run a.npy a.npy").splitlines()[1]


@pytest.mark.parametrize(
    ("command", "internals"),
    [
        ("explain", {"strategy", "why", "as a GEMM"}),
        ("run", {"strategy", "why", "as a GEMM"}),
        ("predict", {"occupancy", "waves", "breakdown"}),
        ("trace -o t.json", {"occupancy", "waves", "breakdown"}),
    ],
)
def test_verbose_adds_the_internals(cli, command, internals):
    def labels(flag):
        return {line[:11].strip() for line in cli(f"{command} 64x64:64x64 {flag}").splitlines()}

    assert not internals & labels("")
    assert internals <= labels("--verbose") == labels("-v")


@pytest.mark.parametrize("command", ["explain", "predict"])
def test_verbose_leaves_json_alone(cli, command):
    assert cli(f"{command} 8x8:8x8 --json -v") == cli(f"{command} 8x8:8x8 --json")


@pytest.mark.parametrize(
    ("device", "words"), [("h100", "thread block.? per SM"), ("dg1", "work-group.? per subslice")]
)
def test_occupancy_is_in_the_vendors_words(cli, device, words):
    assert re.search(words, cli(f"predict 512x512:512x512 -v --device {device}"))


def test_numbers_are_rounded_and_written_out():
    times = (0, 6.411e-8, 1.24123e-5, 0.0014612, 54.2712, 3007.52884325, 4e7)
    assert list(map(duration, times)) == [
        *("0 s", "64.11 ns", "12.41 us", "1.461 ms", "54.27 s", "50.13 min", "11,110 h")
    ]
    assert (rounded(123456.7), milliseconds(3007.52884325)) == ("123,500", "3,007,529")


def test_a_reference_kernel_is_named_even_on_other_tiles(cli):
    answer = cli("explain 8x8:8x8 --dt bf16 --device h100+onednn-2.3").splitlines()[0]
    assert "no fast kernel" in answer
    assert "reference kernel ref_gemm" in answer


def test_a_scale_of_the_whole_sum_has_no_group_size(cli):
    text = cli("explain 8x8:8x8 --dt f16:u4:f16 --attr-scales src:common:0.5")
    assert "one sum of all k (times the src scale" in text
