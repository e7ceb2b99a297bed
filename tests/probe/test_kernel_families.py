"""The probe finds the order of each family of cuBLAS's kernels, with the emulator as the GPU."""

from dataclasses import dataclass

import pytest

import emugpu
from emugpu.api.execution import run_arithmetic
from emugpu.planning.cublas.arithmetic import input_formats
from emugpu.planning.cublas.kernel_arithmetic import kernel_arithmetic
from emugpu.tools.survey.kernel_orders import likely_orders

QUICK = [
    ("cutlass_75_tensorop_s1688gemm_64x64", "bf16", 777, 4),
    ("sm80_xmma_32x32x8_ffma buffered + split_k", "f32", 300, 7),
    ("gemv2T 128x16x4", "f32", 1500, 1),
]
SLOW = [
    ("nvjet + splitKreduce", "bf16", 2048, 3),
    ("cutlass_80_tensorop_s16816gemm_64x64_64x4 + splitKreduce 16-bit with bias", "f16", 1333, 5),
    ("cutlass_80_wmma_tensorop_s161616gemm_16x16_128x2", "bf16", 1000, 2),
    ("cutlass_80_tensorop_s1688gemm_64x64_16x6_align4", "tf32", 1004, 3),
    ("cutlass_80_simt_sgemm_64x64_8x5", "f32", 1001, 3),
    ("sm80_xmma_32x32x64 buffered + split_k", "bf16", 2000, 6),
    ("sm90_xmma_64x64x64_segment_k_on halves", "bf16", 1100, 2),
    ("gemvx 16x4", "f32", 300, 1),
    ("gemvx 8x4 interleaved + splitKreduce", "f16", 1000, 3),
    ("gemvNSP 16x4 + splitKreduce", "f32", 1500, 4),
    ("gemv2N 128x8x4", "f32", 1500, 1),
    ("gemmSN_TN 128x16x2", "f32", 800, 1),
    ("gemmSN_NN 256x4x2", "f32", 800, 1),
    ("sgemm_largek short last", "f32", 4001, 9),
    ("dot", "f32", 1000, 6),
    ("dot contiguous", "f32", 1000, 4),
]


@dataclass(frozen=True)
class Kernel:
    name: str
    type: str
    parts: int

    def __call__(self, problem, device):
        order = next(likely_orders(self.name, self.type, True))
        return kernel_arithmetic(problem, device, input_formats(problem, device), order, self.parts)


@pytest.mark.parametrize(
    ("name", "type_", "k", "parts"),
    [*QUICK, *(pytest.param(*each, marks=pytest.mark.slow) for each in SLOW)],
)
def test_each_family_with_a_bias(name, type_, k, parts):
    kernel, fpmath = Kernel(name, type_, parts), "tf32" if type_ == "tf32" else None

    def function(a, b, bias):
        return run_arithmetic(name, kernel, a, b, "h100", "emulator", bias=bias, fpmath=fpmath)

    found = emugpu.probe(function, 2, k, 128, type_.replace("tf32", "f32"), bias=True)
    assert found.explained, found.reason
    assert found.order.cuts
