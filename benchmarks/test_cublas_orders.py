"""The orders of summation of cuBLAS's kernels, each on shapes of the kind that it is chosen for.

f32 is timed beside `numpy.matmul`, and the other types beside one chain on the matrix unit.
"""

import itertools

import numpy as np
import pytest
from workloads import THREADS, random

from emugpu.api.describe import describe
from emugpu.api.execution import prepare_plan
from emugpu.api.options import resolve_options
from emugpu.api.request import collect
from emugpu.devices.files import as_device
from emugpu.planning.cublas.arithmetic import input_formats
from emugpu.planning.cublas.kernel_arithmetic import kernel_arithmetic
from emugpu.planning.instructions import plan_arithmetic
from emugpu.tools.survey.kernel_orders import usual_order

H100 = as_device("h100")

# The batch, m, k and n, and whether the weights are contiguous along k or along n.
SHAPES = {
    "linear": (1, 1, 768, 3072, "k"),
    "linear-4096": (1, 1, 4096, 4096, "k"),
    "conv1d": (1, 1, 768, 3072, "n"),
    "conv1d-4096": (1, 1, 4096, 4096, "n"),
    "scores": (32, 1, 128, 1001, "k"),
    "small-scores": (12, 1, 64, 333, "k"),
    "scores-32": (32, 1, 32, 1001, "k"),
    "scores-64": (32, 1, 64, 1001, "k"),
    "scores-80": (32, 1, 80, 1001, "k"),
    "narrow-linear": (1, 1, 80, 768, "k"),
    "values": (32, 1, 1001, 128, "n"),
    "small-values": (12, 1, 333, 64, "n"),
    "router": (1, 1, 4096, 64, "k"),
    "long-dot": (1, 1, 65536, 1, "k"),
    "linear-4-rows": (1, 4, 2048, 2048, "k"),
    "linear-16-rows": (1, 16, 2048, 2048, "k"),
    "conv1d-4-rows": (1, 4, 2048, 2048, "n"),
    "conv1d-16-rows": (1, 16, 2048, 2048, "n"),
    "down-24-rows": (1, 24, 3072, 768, "k"),
    "down-128-rows": (1, 128, 3072, 768, "k"),
    "gradient": (1, 256, 4099, 256, "n"),
    "prompt-values": (12, 333, 333, 64, "n"),
}


def cases(*kernels):
    """Each is a kernel's name, its number of split-K partitions, and the names of its shapes."""
    return [(kernel, parts, shape) for kernel, parts, shapes in kernels for shape in shapes.split()]


GEMVS = cases(
    ("gemvx 2x64", 1, "linear-4096 scores-32 scores-64"),
    ("gemvx 2x64 interleaved", 1, "linear linear-4096 scores-80"),
    ("gemvx 4x32", 1, "linear linear-4096 scores scores-80"),
    ("gemvx 4x32 interleaved", 1, "scores-64"),
    ("gemvx 8x8", 1, "small-scores scores-80"),
    ("gemvx 32x4", 1, "narrow-linear"),
    ("gemvx 16x8", 1, "linear linear-4096 conv1d scores small-scores small-values"),
    ("gemvx 32x4 interleaved", 1, "linear linear-4096 conv1d-4096 scores values"),
    ("gemvx 32x4 + splitKreduce", 8, "router"),
    ("gemvNSP 32x32", 1, "conv1d conv1d-4096 values small-values"),
    ("gemv2T 128x16x2", 1, "linear linear-4096 scores small-scores"),
    ("gemv2N 128x4x4", 1, "conv1d values"),
    ("dot contiguous", 16, "router long-dot"),
)
FMA_GEMMS = cases(
    ("gemmSN_TN 128x16x2", 1, "linear-4-rows linear-16-rows"),
    ("gemmSN_NN 256x4x2", 1, "conv1d-4-rows conv1d-16-rows"),
    ("sm80_xmma_32x32x8_ffma + split_k", 24, "down-24-rows down-128-rows gradient"),
    ("sm80_xmma_32x32x8_ffma buffered", 9, "down-128-rows"),
    ("sgemm_largek", 100, "gradient"),
)
UNIT_GEMMS = cases(
    ("cutlass_80_tensorop_s16816gemm_64x64_32x6", 1, "prompt-values gradient"),
    ("cutlass_75_tensorop_s1688gemm_64x64", 1, "prompt-values values"),
    ("cutlass_75_tensorop_s1688gemm_64x64 + splitKreduce 16-bit", 32, "gradient"),
    ("sm80_xmma_64x64x32 + split_k", 8, "linear-4-rows down-128-rows"),
)


def operands(shape, type_):
    batch, m, k, n, along = SHAPES[shape]
    return random((batch, m, k), type_), random((batch, k, n), type_, "T" if along == "k" else "N")


def loaded(kernel, parts, src, weights, type_):
    """A function that multiplies the operands in the kernel's order."""
    request, arrays = collect(src, weights)
    problem, order = describe(request), usual_order(kernel, type_)
    arithmetic = kernel_arithmetic(problem, H100, input_formats(problem, H100), order, parts)
    plan = plan_arithmetic(problem, H100, "cublas", arithmetic)
    run = prepare_plan(plan, resolve_options(arrays, H100, "emulator")).run
    return lambda: run(dict(arrays))


@THREADS
@pytest.mark.parametrize(("kernel", "parts", "shape"), GEMVS + FMA_GEMMS)
def test_f32(beside, kernel, parts, shape, threads):
    src, weights = operands(shape, "f32")
    kind = "GEMVs" if (kernel, parts, shape) in GEMVS else "GEMMs"
    ours, group = loaded(kernel, parts, src, weights, "f32"), f"f32 {kind}, threads: {threads}"
    beside(ours, lambda: np.matmul(src, weights), group, threads)


@THREADS
@pytest.mark.parametrize(("kernel", "parts", "shape"), GEMVS + UNIT_GEMMS)
def test_bf16(beside, kernel, parts, shape, threads):
    given = *operands(shape, "bf16"), "bf16"
    kind = "GEMVs" if (kernel, parts, shape) in GEMVS else "GEMMs"
    group = f"bf16 {kind} beside one chain, threads: {threads}"
    beside(loaded(kernel, parts, *given), loaded("nvjet", 1, *given), group, threads)


@pytest.mark.parametrize(
    ("kernel", "parts", "k"),
    [
        ("gemvx 32x4", 1, 4096),
        ("gemvx 32x4 + splitKreduce", 64, 14336),
        ("gemvNSP 32x32", 1, 4096),
        ("gemv2T 128x16x2", 1, 14336),
        ("dot contiguous", 16, 4096),
        ("sm80_xmma_32x32x8_ffma + split_k", 66, 14336),
    ],
)
def test_new_plan(beside, kernel, parts, k):
    """Planning and loading, once the kernel is chosen, with a k that grows as in decoding."""
    src, weights, sizes = random((1, 2 * k)), random((2 * k, 64)), itertools.cycle(range(k, k + 99))

    def load(kernel, parts):
        size = next(sizes)
        loaded(kernel, parts, src[:, :size], weights[:size], "f32")

    beside(
        lambda: load(kernel, parts), lambda: load("nvjet", 1), "a new plan beside one chain's", 1
    )
